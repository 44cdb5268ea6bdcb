package driver

import (
	"context"
	"time"

	"github.com/google/uuid"
)

// Subscription is one process's reading of one topic through an inbox. It tells operators how the consumer is getting on,
// and keeps the evidence by which a message that kills its process is found. It is safe for concurrent use.
//
// That evidence is a mark, which is stored before a handler runs on a message and removed afterwards. If the process
// dies, the marks of all its messages stay, and each of those becomes a [Suspect]. A suspect is then handled with no
// other handler running, under a mark that says so. If that mark stays too, the message is the [Culprit].
//
// No promise of loss or order rests on any of this, so a caller goes on if a call fails.
type Subscription interface {
	// Heartbeat stores a report, and keeps the subscription alive for a lease. It returns the id of a message that an
	// operator wants parked, once for each [Consumers.RequestPark], and otherwise [uuid.Nil].
	Heartbeat(ctx context.Context, report ConsumerReport, lease time.Duration) (parkID uuid.UUID, err error)
	// Leave stores a last report, ends the subscription, and gives up its marks, which keep their suspicion.
	// The report stays until the consumer has a later one for the topic, or [Inbox.Prune] finds it old.
	Leave(ctx context.Context, report ConsumerReport) error

	// Mark marks messages, which have different ids, as being in this subscription's hands. It returns the highest
	// suspicion among them. That is [Busy] if some could not be marked, and the caller must then unmark the others.
	Mark(ctx context.Context, ids []uuid.UUID) (Suspicion, error)
	// MarkAlone notes that a marked suspect is about to be handled with no other handler running.
	MarkAlone(ctx context.Context, id uuid.UUID) error
	// Unmark gives up this subscription's marks on messages. Each keeps its suspicion for whoever marks it next, but at
	// most the given one: [Unsuspected] once its handler has returned, and [Suspect] once a culprit has been blamed.
	Unmark(ctx context.Context, ids []uuid.UUID, atMost Suspicion) error
}

// Suspicion is what a message's earlier marks say of it.
type Suspicion int

// The suspicions, in rising order.
const (
	Unsuspected Suspicion = iota
	// Suspect means that a subscription expired with the message in hand.
	Suspect
	// Culprit means that a subscription expired while the message was the only one in hand.
	Culprit
	// Busy means that another subscription, which is alive, has the message in hand.
	Busy
)

// ConsumerReport is what a subscription has lately seen. It is stored as JSON. Programs of other releases read that,
// so fields may be added but not changed. Times are given as ages, since a process's clock may be wrong.
type ConsumerReport struct {
	// Process names the host and the process.
	Process string `json:"process"`
	// SinceProgressSeconds is nil until a message has been handled, parked or found to be a duplicate.
	SinceProgressSeconds *float64 `json:"since_progress_seconds,omitempty"`
	// LagMessages is nil unless the broker has lately told it.
	LagMessages *int64 `json:"lag,omitempty"`
	// BehindSeconds is how long every reading of LagMessages has been above zero.
	BehindSeconds float64 `json:"behind_seconds,omitempty"`
	// DelaySeconds is how old the broker's latest message was when it arrived, if that was within the last minute.
	DelaySeconds float64 `json:"delay_seconds,omitempty"`
	InHand       int     `json:"in_hand,omitempty"`
	// Oldest is the message that has been in hand the longest, or nil.
	Oldest *MessageInHand `json:"oldest,omitempty"`
	// Error is set while messages can be neither handled nor parked.
	Error string `json:"error,omitempty"`
}

// MessageInHand is a message that a handler is at work on, or that comes again and again during an outage.
type MessageInHand struct {
	ID          uuid.UUID `json:"id"`
	Type        string    `json:"event_type"`
	AggregateID string    `json:"aggregate_id"`
	AgeSeconds  float64   `json:"age_seconds"`
	// IsStuck is true if that is longer than the consumer expects.
	IsStuck bool `json:"stuck"`
	// BatchSize is the size of the batch whose handler is running on the message, if that has several.
	BatchSize int `json:"batch,omitempty"`
}

// ReportingSubscription is a subscription's last report.
type ReportingSubscription struct {
	Consumer, Topic string
	// IsAlive is false once it has left or expired.
	IsAlive bool
	SeenAt  time.Time
	Report  ConsumerReport
}
