// Package inbox makes each event take effect once in a consumer's database. It records
// the consumer's name and the event's id in the transaction that runs the handler, so
// both commit or neither does, and a duplicate finds the record.
//
// A message whose handler fails is parked in the database and tried again later, with
// the later messages of its key behind it, while other keys flow.
//
// [Inbox.Consume] runs a handler for each message, and [Inbox.ConsumeBatches] one for many. A handler that
// calls another service can do without the transaction: see [NewWithoutTx].
package inbox

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/time/rate"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/store"
)

// The comment at the top of process.go follows a message through this package.

// Handler applies a message in a transaction, where it may also enqueue follow-up
// events. It must not commit or roll back. Messages of different keys may be handled
// at the same time.
//
// An error rolls the transaction back and costs the message an attempt; see
// [Permanent] and [Outage] for the two exceptions. A panic counts as an error.
type Handler[Tx any] func(ctx context.Context, tx Tx, msg *message.Message) error

// Inbox is one consumer's inbox, with transactions of type Tx. It is safe for concurrent use.
type Inbox[Tx any] struct {
	*consumer
	// transact runs the handlers' transactions. It is nil in an inbox from [NewWithoutTx].
	transact transactor[Tx]
}

// consumer is the part of an inbox that does not depend on its type of transaction.
type consumer struct {
	store  *store.Store
	config Config
	// tables has the consumer's records and parked messages.
	tables driver.Inbox
	// pool is the one on which handlers run their transactions. That need not be the store's.
	pool driver.HandlerPool
	// connections has a slot for each transaction that concurrent handlers may have open, or is nil if there is no limit.
	connections delivery.Slots
	// slowHandler is a field so that tests can shorten it.
	slowHandler time.Duration

	// These keep an outage, or a run of bad messages, from flooding the log.
	databaseLog, pruneLog, upkeepLog *retry.FailureLog
	retryLog, deadLetterLog          rate.Sometimes
}

// Once runs handle in a transaction that records the id, and reports whether it did.
// It does nothing for an id that is recorded, and waits for a call with the same id
// that is under way. In an inbox from [NewWithoutTx] it does not wait, so both calls
// run. An empty id is never taken for a duplicate.
//
// It only drops duplicates: the error is the caller's, and so are retries, order,
// calling [Inbox.Prune], and a deadline on ctx that ends a call to a server that has hung.
func (in *Inbox[Tx]) Once(ctx context.Context, id string, handle func(Tx) error) (handled bool, err error) {
	arrivals := []*arrival{{Message: driver.Message{MessageRef: refOf("", id, "")}}}
	if in.transact == nil {
		var none Tx
		reached, err := in.handleWithoutTx(ctx, arrivals, func(context.Context) error { return handle(none) })
		return reached == finished && err == nil, err
	}
	err = in.pool.Explain(in.transact(ctx, func(tx Tx, plain driver.Tx) (err error) {
		if handled, err = in.take(ctx, plain, arrivals); !handled {
			return err
		}
		return in.stillInTx(ctx, plain, handle(tx))
	}))
	return handled && err == nil, err
}

// Prune deletes the consumer's records past [Config.Retention], and returns their
// number. A running subscription does that by itself.
func (in *Inbox[Tx]) Prune(ctx context.Context) (int64, error) {
	return in.tables.Prune(ctx, in.config.Retention)
}
