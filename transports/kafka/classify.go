package kafka

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/transports"
)

// topicCures holds the errors that refuse a whole topic, each with what an operator should do about it.
var topicCures = map[sarama.KError]string{
	sarama.ErrUnknownTopicOrPartition:  "create the topic",
	sarama.ErrInvalidTopic:             "it is one of Kafka's own, or differs from another only in '.' and '_'; " + renameCure,
	sarama.ErrInvalidTimestamp:         "check this host's clock, and the topic's message.timestamp limits",
	sarama.ErrTopicAuthorizationFailed: "allow this user Write and Describe on the topic",
	sarama.ErrPolicyViolation:          "check the cluster's policy",
}

// partitionFaults are the errors of one partition, which pass when its leader or its replicas are back.
var partitionFaults = []sarama.KError{
	sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition, sarama.ErrReplicaNotAvailable,
	sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrKafkaStorageError,
}

// recordFaults are the errors that the records in a request cause, so that sending the same records again cannot help.
var recordFaults = []sarama.KError{sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge, sarama.ErrInvalidRecord}

// hasErrorCode reports whether err is, or wraps, one of these Kafka error codes. It tries each code with [errors.Is],
// because [errors.As] cannot see into sarama's wrapped errors.
func hasErrorCode(err error, codes ...sarama.KError) bool {
	return slices.ContainsFunc(codes, func(code sarama.KError) bool { return errors.Is(err, code) })
}

func isRecordFault(err error) bool { return hasErrorCode(err, recordFaults...) }

// isDisconnect reports whether the broker closed a connection. The same errors do not count if they come from a
// [TokenSource], the user's function for login tokens, whose connections lead to some other server.
func isDisconnect(err error) bool {
	signs := []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE}
	return !errors.Is(err, errTokenSource) && slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

func isLoginFailure(err error) bool {
	return errors.Is(err, errTokenSource) || errors.Is(err, sarama.ErrSASLAuthenticationFailed)
}

// isOutage reports whether err concerns the whole cluster, and not just a topic or a partition.
func isOutage(err error) bool {
	return err != nil && errors.Is(classify(err), transports.ErrUnavailable)
}

// classify wraps an error, which must not be nil, in the error of package transports that tells the sender whether to
// retry, pause the topic or give up. It adds the cure where one is known. An error that it does not know counts as an
// outage.
func classify(err error) error {
	for code, cure := range topicCures {
		if errors.Is(err, code) {
			return fmt.Errorf("%w: %s: %w", transports.ErrTopicRefused, cure, err)
		}
	}
	switch {
	case errors.Is(err, transports.ErrPartitionUnavailable):
		return err
	case errors.Is(err, errIllegalName):
		return fmt.Errorf("%w: %w; %s", transports.ErrTopicRefused, err, renameCure)
	case hasErrorCode(err, partitionFaults...):
		return fmt.Errorf("%w: %w", transports.ErrPartitionUnavailable, err)
	case errors.Is(err, sarama.ErrSASLAuthenticationFailed):
		return fmt.Errorf("%w: Kafka refused the login; check the user name, password and SASL mechanism, or the token: %w",
			transports.ErrUnavailable, err)
	case hasErrorCode(err, sarama.ErrUnsupportedSASLMechanism, sarama.ErrIllegalSASLState):
		return fmt.Errorf("%w: this listener does not offer that SASL mechanism; check the port and the mechanism: %w",
			transports.ErrUnavailable, err)
	case isDisconnect(err) && !errors.Is(err, errHungUp):
		return fmt.Errorf("%w: Kafka closed the connection; if it is running, check whether this port needs TLS or SASL: %w",
			transports.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}

// classifyTopic is [classify] for an error from looking up a topic's metadata. There a missing leader means that the
// topic is still being created, which concerns the whole topic and not one partition.
func classifyTopic(err error) error {
	if errors.Is(err, sarama.ErrLeaderNotAvailable) {
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	}
	return classify(err)
}
