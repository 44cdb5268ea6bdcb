package forwarder

import (
	"errors"

	"github.com/outbox/outbox/transports"
)

// outcomeKind is what a transport said of one message. Most kinds stand for an error of package transports.
type outcomeKind int

const (
	published outcomeKind = iota
	notSent
	unavailable
	partitionUnavailable
	topicRefused
	rejected
	// unclassified is any other error. It may be the event's fault or the broker's.
	unclassified
)

func classify(outcome error) outcomeKind {
	switch {
	case outcome == nil:
		return published
	case errors.Is(outcome, transports.ErrUnavailable):
		return unavailable
	case errors.Is(outcome, transports.ErrPartitionUnavailable):
		return partitionUnavailable
	case errors.Is(outcome, transports.ErrTopicRefused):
		return topicRefused
	case errors.Is(outcome, transports.ErrRejected):
		return rejected
	case errors.Is(outcome, transports.ErrNotSent):
		return notSent
	}
	return unclassified
}

// mayBeOutage reports whether an outcome of this kind could mean that the whole broker is down.
func (k outcomeKind) mayBeOutage() bool {
	return k == unavailable || k == partitionUnavailable || k == unclassified
}

// health is the broker's answer to a ping just after a batch.
type health int

const (
	// healthUnknown means that the transport cannot ping, or that there was no ping because no error in the
	// batch could mean an outage.
	healthUnknown health = iota
	brokerUp
	brokerDown
)

// failedKey is a key (a topic and an aggregate id) whose events in a batch were not all published. The cause is
// the error of the first event that failed, which is the oldest left in the key's queue of unpublished events.
type failedKey struct {
	queue *keyQueue
	cause error
}
