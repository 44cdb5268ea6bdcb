package rig

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/driver/sandbox"
)

// BeginFunc begins a transaction on [Rig.WriterPool], in one of the ways that a service can
// write events, such as with pgx or GORM.
type BeginFunc func(ctx context.Context) (sandbox.Tx, error)

// Write describes one business transaction.
type Write struct {
	// Keys has the key of each event to enqueue. A key is a small number that stands for one aggregate.
	Keys []int
	// Fill, if set, gives each event its payload. It may change anything but the event's id, topic and aggregate id.
	Fill func(*outbox.Event)
	// RollBack ends the transaction with a rollback instead of a commit.
	RollBack bool
	// Due, if set, is when the write was scheduled, as a time since the run began. It is recorded
	// in place of the real time of enqueue, so that a late write counts towards latency.
	Due time.Duration
	// BeforeEnd, if set, is called with the events enqueued and the transaction still open.
	BeforeEnd func()
}

// Written is what became of a [Write].
type Written struct {
	// IDs has the id of each event, in the order of Write.Keys.
	IDs []uuid.UUID
	// Outcome is Committed, RolledBack, or CommitUnknown if the commit itself failed.
	Outcome history.Kind
	Err     error
}

// Write runs a transaction and records it in the journal, the run's history of writes and deliveries. It does not retry.
func (r *Rig) Write(ctx context.Context, begin BeginFunc, w Write) (result Written) {
	number := r.transactions.Add(1)
	events := make([]outbox.Event, len(w.Keys))
	for i, key := range w.Keys {
		events[i] = r.newEvent(key)
		if w.Fill != nil {
			w.Fill(&events[i])
		}
		result.IDs = append(result.IDs, events[i].ID)
	}
	result.Outcome, result.Err = r.transact(ctx, begin, number, w, events)
	r.Journal.ended(number, result.Outcome, len(events))
	if result.Err != nil && ctx.Err() == nil {
		r.logger.WarnContext(ctx, "a write failed", "cause", result.Err)
	}
	return result
}

func (r *Rig) transact(ctx context.Context, begin BeginFunc, number int64, w Write, events []outbox.Event) (history.Kind, error) {
	tx, err := begin(ctx)
	if err != nil {
		return history.RolledBack, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // If the rollback fails, the transaction ends with its connection.
	if err := r.Sandbox.LockKeys(ctx, tx, number, w.Keys); err != nil {
		return history.RolledBack, err
	}
	// The keys are locked, so the journal gets each key's events in the order that the outbox promises.
	for _, event := range events {
		r.Journal.enqueued(number, cmp.Or(w.Due, r.Journal.Now()), event)
	}
	if err := tx.Enqueue(ctx, events); err != nil {
		return history.RolledBack, err
	}
	if w.BeforeEnd != nil {
		w.BeforeEnd()
	}
	if w.RollBack {
		return history.RolledBack, nil
	}
	if err := tx.Commit(ctx); err != nil {
		return history.CommitUnknown, err
	}
	return history.Committed, nil
}

// newEvent returns a key's next event. The aggregate id is not ASCII, to catch a transport that mangles such text.
func (r *Rig) newEvent(key int) outbox.Event {
	return outbox.Event{
		ID:            uuid.Must(uuid.NewV7()),
		Topic:         r.TopicNames[key%r.Topics],
		AggregateType: "order",
		AggregateID:   "주문-" + strconv.Itoa(key),
		Type:          "order.changed",
		SchemaVersion: 1,
		ContentType:   outbox.ContentTypeJSON,
		Payload:       []byte("{}"),
	}
}
