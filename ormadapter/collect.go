package ormadapter

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/recording"
)

// owed is an event to enqueue, with its entry if it was recorded.
type owed struct {
	event outbox.Event
	entry *entry
	like  likeness
	// repeatedBy is the last write whose entry was merged into this one.
	repeatedBy uint64
	// inDoubt marks one that may have been committed, and so must stay as it was.
	inDoubt bool
}

// collector gathers the events of the rows that a write and its associations wrote.
type collector struct {
	write *write
	tx    driver.QueryTx
	fates map[string]driver.Outcome
	seen  map[*entry]bool
	owed  []owed
}

func (w *write) enqueue() error {
	w.stamp(true)
	if w.root != w || len(w.written) == 0 && (len(w.idle) == 0 || !w.wroteAssociation) {
		return nil
	}
	tx, err := transactionOf(w.db)
	if err != nil {
		return err
	}
	ctx := w.db.Statement.Context
	c := collector{write: w, tx: tx, fates: map[string]driver.Outcome{}, seen: map[*entry]bool{}}
	// Association.Append is an update that sets no column, and its model's events are about what it appended.
	for i := range w.idle {
		w.idle[i].silent = true
	}
	for _, r := range slices.Concat(w.idle, w.written) {
		if err := c.add(ctx, r); err != nil {
			return fmt.Errorf("events of %s: %w", r.schema.Name, err)
		}
	}
	var events []outbox.Event
	again := false
	for _, o := range c.owed {
		if events = append(events, o.event); o.entry != nil {
			w.enqueued, again = append(w.enqueued, o.entry), again || o.entry.Receipt != ""
		}
	}
	if len(w.enqueued) == 0 {
		return w.box.enqueue(ctx, tx, events...)
	}
	receipt, err := w.box.receipts.EnqueueWithReceipt(ctx, tx, events, again)
	if err == nil {
		for _, e := range w.enqueued {
			e.Receipt, e.Done = receipt, receipt == ""
		}
	}
	return err
}

func (c *collector) add(ctx context.Context, r row) error {
	if err := c.addRecorded(ctx, r); err != nil {
		return err
	}
	emitter, emits := r.model().(outbox.Emitter)
	if !emits || r.silent {
		return nil
	}
	events, err := emitter.OutboxEvents(r.change)
	if len(events) > 0 && r.cannotEmit != nil {
		return r.cannotEmit
	}
	for _, event := range events {
		event.AggregateID = cmp.Or(event.AggregateID, r.primaryKey(ctx))
		if event.AggregateID == "" {
			return noAggregateID()
		}
		c.owed = append(c.owed, owed{event: event})
	}
	return err
}

func (c *collector) addRecorded(ctx context.Context, r row) error {
	entries, err := c.unsettled(ctx, r)
	if err != nil {
		return err
	}
	recorded, early := recordedEvents{alike: map[likeness]*candidates{}}, earlyEntries{}
	for _, e := range entries {
		if !c.isOwed(e) {
			if e.Early && !e.Done {
				early.add(e)
			}
			continue
		}
		if c.fates[e.Receipt] == driver.Unknown {
			recorded.add(owed{event: *e.Last, entry: e, repeatedBy: e.Write, inDoubt: true})
			continue
		}
		if r.cannotRecord != nil {
			return r.cannotRecord
		}
		event, err := r.build(ctx, e)
		if err != nil {
			return err
		}
		if r.silent && e.FromHook && event.AggregateID == "" {
			e.Done = true // A hook ran on the blank model of a bulk write.
			c.write.warnOnce(r.schema, hookEventUnsent)
			continue
		}
		if event.AggregateID == "" {
			return noAggregateID()
		}
		o := owed{event: event, entry: e, like: byContent(event), repeatedBy: e.Write}
		if e.Early = false; early.merge(o) || recorded.merge(o) {
			continue
		}
		// One id for all tries, so that consumers can drop a copy sent in doubt.
		if e.ID = cmp.Or(e.ID, event.ID); e.ID == uuid.Nil {
			if e.ID, err = uuid.NewV7(); err != nil {
				return err
			}
		}
		recorded.add(o)
	}
	markEarly(recorded.owed)
	withEarly := len(early) > 0
	for _, o := range recorded.owed {
		withEarly = withEarly || o.entry.Early
		o.event.ID, o.entry.Last, o.entry.WithEarly = o.entry.ID, &o.event, withEarly
		c.owed = append(c.owed, o)
	}
	return nil
}

func noAggregateID() error {
	return &outbox.InvalidEventError{Field: "AggregateID", Reason: "is required, and the model has no primary key to use as " +
		"the aggregate id; set the key on the model, even if Where names the row, or set AggregateID"}
}

// unsettled returns the entries of a row that may be owed or early, oldest first, and notes their fates.
//
// The write that enqueued an entry also made sure of all the older ones, and no savepoint
// can lose those without losing it. So the search ends at an entry whose transaction is
// still open, and many writes of one model in a transaction each cost the same.
func (c *collector) unsettled(ctx context.Context, r row) (entries []*entry, err error) {
	for _, log := range slices.Backward(r.logs()) {
		open := false
		for e := range recording.Backward(log) {
			if e.Receipt != "" && c.fates[e.Receipt] == "" {
				if open {
					c.fates[e.Receipt] = driver.InProgress
				} else if c.fates[e.Receipt], err = c.write.box.receipts.Outcome(ctx, c.tx, e.Receipt); err != nil {
					return nil, err
				}
			}
			if !open && c.fates[e.Receipt] == driver.InProgress {
				if open = true; !e.WithEarly {
					break
				}
			}
			entries = append(entries, e)
		}
	}
	slices.Reverse(entries)
	return entries, nil
}

// isOwed reports whether an entry has yet to be enqueued, or may have been rolled back.
func (c *collector) isOwed(e *entry) bool {
	if c.seen[e] {
		return false
	}
	c.seen[e] = true
	fate := c.fates[e.Receipt]
	e.Done = fate == driver.Committed
	return e.Receipt == "" || fate == driver.RolledBack || fate == driver.Unknown
}
