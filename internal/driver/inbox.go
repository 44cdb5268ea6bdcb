package driver

import (
	"context"
	"time"

	"github.com/google/uuid"
)

// Exec runs SQL in a handler's transaction, and returns how many rows it changed.
type Exec func(ctx context.Context, sql string, args ...any) (int64, error)

// Inbox is one consumer's records and parked messages. It is safe for concurrent use.
type Inbox interface {
	// Claim records a message in the transaction, after waiting for any other that has.
	// It returns false if the message is recorded already, or its key is held.
	Claim(ctx context.Context, exec Exec, ref MessageRef) (bool, error)
	// Park records a message and keeps it for later, unless it is recorded already.
	// Without a failure it is due as soon as its key lets it.
	Park(ctx context.Context, msg Message, failure *HandlerFailure) (bool, error)

	// DueKeys lists keys whose first parked message is due, longest overdue first.
	DueKeys(ctx context.Context, topic string) ([]uuid.UUID, error)
	// Next returns a key's first parked message, or nil if that is not due.
	Next(ctx context.Context, topic string, key uuid.UUID) (*Message, error)
	// Unpark removes a parked message in the transaction. It returns false if the
	// message has gone, or its turn has passed.
	Unpark(ctx context.Context, exec Exec, ref MessageRef) (bool, error)
	// Fail notes another failure of a parked message, if it is still waiting.
	Fail(ctx context.Context, ref MessageRef, failure HandlerFailure) (bool, error)

	// Prune deletes old records and discarded messages in short steps, and returns how many records went.
	Prune(ctx context.Context, olderThan time.Duration) (int64, error)
}

// MessageRef names a message and its place in the order.
type MessageRef struct {
	ID    uuid.UUID
	Topic string
	Key   uuid.UUID
}

// Message is a message as a broker delivered it. Its text may be any bytes.
type Message struct {
	MessageRef
	UUID    string
	Headers map[string]string
	Payload []byte
	// Attempts counts its failures so far.
	Attempts int
}

// HandlerFailure is why a handler did not take a message.
type HandlerFailure struct {
	// Reason is valid UTF-8 without NUL.
	Reason   string
	Attempts int
	// Dead holds the key until an operator acts, unless LetPass is set. Otherwise the
	// message is due after RetryIn.
	Dead, LetPass bool
	RetryIn       time.Duration
}
