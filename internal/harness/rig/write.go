package rig

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
)

// Tx is a transaction in some database library.
type Tx interface {
	Exec(ctx context.Context, sql string) error
	Enqueue(ctx context.Context, events []outbox.Event) error
	Commit(ctx context.Context) error
	// Rollback has no effect after Commit.
	Rollback(ctx context.Context) error
}

// Driver begins a transaction on [Rig.WriterPool].
type Driver func(ctx context.Context) (Tx, error)

// Write is one transaction.
type Write struct {
	// Keys has one entry for each event.
	Keys []int
	// Fill gives an event its payload, and may change anything but its id and key.
	Fill     func(*outbox.Event)
	RollBack bool
	// Due is recorded as the time of enqueue, if it is set.
	Due time.Duration
	// BeforeEnd, if set, is called with the events enqueued and the transaction open.
	BeforeEnd func()
}

// Written is what became of a [Write].
type Written struct {
	IDs     []uuid.UUID
	Outcome history.Kind
	Err     error
}

// Write runs a transaction and records it.
func (r *Rig) Write(ctx context.Context, begin Driver, w Write) (result Written) {
	number, events := r.transactions.Add(1), make([]outbox.Event, len(w.Keys))
	keys := make([]string, len(w.Keys))
	for i, key := range w.Keys {
		keys[i], events[i] = strconv.Itoa(key), r.event(key)
		if w.Fill != nil {
			w.Fill(&events[i])
		}
		result.IDs = append(result.IDs, events[i].ID)
	}
	result.Outcome = history.RolledBack
	defer func() {
		if r.Journal.ended(number, result.Outcome, len(events)); result.Err != nil && ctx.Err() == nil {
			r.logger.WarnContext(ctx, "a write failed", "cause", result.Err)
		}
	}()
	tx, err := begin(ctx)
	if result.Err = err; err != nil {
		return result
	}
	defer tx.Rollback(ctx) //nolint:errcheck // A transaction that cannot be told is rolled back with its connection.
	// The business row comes before the locks, so transaction ids are not in the keys' order.
	if result.Err = tx.Exec(ctx, r.SQL(fmt.Sprintf("INSERT INTO trial.writes VALUES (%d); SELECT FROM trial.keys WHERE id IN (%s) ORDER BY id FOR UPDATE",
		number, strings.Join(keys, ",")))); result.Err != nil {
		return result
	}
	for _, event := range events {
		r.Journal.enqueued(number, cmp.Or(w.Due, r.Journal.Now()), event)
	}
	if result.Err = tx.Enqueue(ctx, events); result.Err == nil && w.BeforeEnd != nil {
		w.BeforeEnd()
	}
	if result.Err != nil || w.RollBack {
		return result
	}
	if result.Outcome, result.Err = history.Committed, tx.Commit(ctx); result.Err != nil {
		result.Outcome = history.CommitUnknown
	}
	return result
}

func (r *Rig) event(key int) outbox.Event {
	return outbox.Event{
		ID: uuid.Must(uuid.NewV7()), Topic: r.TopicNames[key%r.Topics], AggregateType: "order", AggregateID: "주문-" + strconv.Itoa(key),
		Type: "order.changed", SchemaVersion: 1, ContentType: outbox.ContentTypeJSON, Payload: []byte("{}"),
	}
}

type pgxTx struct {
	pgx.Tx
	rig      *Rig
	plainSQL bool
}

// Pgx is a driver that enqueues through the store.
func (r *Rig) Pgx(ctx context.Context) (Tx, error) {
	tx, err := r.WriterPool.Begin(ctx)
	return pgxTx{tx, r, false}, err
}

// PlainSQL is a driver that inserts as a program in another language would.
func (r *Rig) PlainSQL(ctx context.Context) (Tx, error) {
	tx, err := r.WriterPool.Begin(ctx)
	return pgxTx{tx, r, true}, err
}

func (tx pgxTx) Exec(ctx context.Context, sql string) error {
	_, err := tx.Tx.Exec(ctx, sql)
	return err
}

func (tx pgxTx) Enqueue(ctx context.Context, events []outbox.Event) error {
	if !tx.plainSQL {
		return tx.rig.Store.Enqueue(ctx, tx.Tx, events...)
	}
	var batch pgx.Batch
	for _, e := range events {
		column := "payload_binary"
		if e.IsJSON() {
			column = "payload"
		}
		batch.Queue(tx.rig.SQL("INSERT INTO trial.outbox_events (id, topic, aggregate_type, aggregate_id, event_type, schema_version, content_type, headers, "+
			column+") VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)"), e.ID, e.Topic, e.AggregateType, e.AggregateID, e.Type, e.SchemaVersion, e.ContentType, e.Headers, e.Payload)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
