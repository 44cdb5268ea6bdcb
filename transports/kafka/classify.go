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

var topicCures = map[sarama.KError]string{
	sarama.ErrUnknownTopicOrPartition:  "create the topic",
	sarama.ErrInvalidTopic:             "it is one of Kafka's own, or differs from another only in '.' and '_'; " + renameCure,
	sarama.ErrInvalidTimestamp:         "check this host's clock, and the topic's message.timestamp limits",
	sarama.ErrTopicAuthorizationFailed: "allow this user Write and Describe on the topic",
	sarama.ErrPolicyViolation:          "check the cluster's policy",
}

var partitionFaults = []sarama.KError{
	sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition, sarama.ErrReplicaNotAvailable,
	sarama.ErrNotEnoughReplicas, sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrKafkaStorageError,
}

var recordFaults = []sarama.KError{sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge, sarama.ErrInvalidRecord}

// isAny is needed because sarama's wrapped errors answer to errors.Is and not to errors.As.
func isAny(err error, codes ...sarama.KError) bool {
	return slices.ContainsFunc(codes, func(code sarama.KError) bool { return errors.Is(err, code) })
}

func isRecordFault(err error) bool { return isAny(err, recordFaults...) }

// isDisconnect reports whether the other side closed a connection.
func isDisconnect(err error) bool {
	signs := []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE}
	return !errors.Is(err, errTokenSource) && slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}

func isLoginFailure(err error) bool {
	return errors.Is(err, errTokenSource) || errors.Is(err, sarama.ErrSASLAuthenticationFailed)
}

func isOutage(err error) bool {
	return err != nil && errors.Is(classify(err), transports.ErrUnavailable)
}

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
	case isAny(err, partitionFaults...):
		return fmt.Errorf("%w: %w", transports.ErrPartitionUnavailable, err)
	case errors.Is(err, sarama.ErrSASLAuthenticationFailed):
		return fmt.Errorf("%w: Kafka refused the login; check the user name, password and SASL mechanism, or the token: %w",
			transports.ErrUnavailable, err)
	case isAny(err, sarama.ErrUnsupportedSASLMechanism, sarama.ErrIllegalSASLState):
		return fmt.Errorf("%w: this listener does not offer that SASL mechanism; check the port and the mechanism: %w", transports.ErrUnavailable, err)
	case isDisconnect(err) && !errors.Is(err, errHungUp):
		return fmt.Errorf("%w: Kafka closed the connection; if it is running, check whether this port needs TLS or SASL: %w", transports.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}

// classifyTopic is for metadata errors. A topic that is being created has no leader yet.
func classifyTopic(err error) error {
	if errors.Is(err, sarama.ErrLeaderNotAvailable) {
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	}
	return classify(err)
}
