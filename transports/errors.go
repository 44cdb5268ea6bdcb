package transports

import (
	"errors"
	"fmt"
)

// These errors classify a message that the broker did not acknowledge, and so decide what the forwarder, which sends
// the outbox's events through a transport, does with the message's event. A transport wraps one of them around the
// cause:
//
//	fmt.Errorf("%w: %w", transports.ErrRejected, cause)
//
// Each event has a limited number of attempts. When it has spent them all it becomes a dead letter, which is not sent
// again until an operator acts. An error that matches none of these spends an attempt, but only once the broker is
// known to be working, so an outage spends none.
var (
	// ErrUnavailable means that the broker is down, or that it is unknown whether the message was stored. The forwarder
	// backs off and sends the message again. No attempt is spent.
	ErrUnavailable = errors.New("broker unavailable")
	// ErrPartitionUnavailable means that the broker is up, but not the part of it that stores this message's key. The
	// key waits while others flow. No attempt is spent.
	ErrPartitionUnavailable = errors.New("partition unavailable")
	// ErrTopicRefused means that the topic takes no messages for now, as when it is missing or forbidden. The forwarder
	// pauses the topic, and tries one message from time to time until one is stored. No attempt is spent.
	ErrTopicRefused = errors.New("topic refused")
	// ErrRejected means that the broker will never take this message, as when it is too large. The event becomes a dead
	// letter at once.
	ErrRejected = errors.New("message rejected")
	// ErrNotSent means that the transport did not try the message, because an earlier message failed or time ran short.
	// The forwarder sends it again. No attempt is spent.
	ErrNotSent = errors.New("message not sent")
)

// ErrThrottled is an [ErrNotSent] for a broker that works, but has asked this client to slow down. The forwarder logs
// the cause and sends the message again within moments. A transport should therefore spend a little of the batch's time
// waiting for the throttle to end before it reports ErrThrottled.
var ErrThrottled = fmt.Errorf("%w: throttled", ErrNotSent)
