package ormadapter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/ledger"
)

// owed is an event to enqueue, with its entry if it was recorded.
type owed struct {
	event outbox.Event
	entry *entry
	// repeatedBy is the last write whose entry was merged into this one.
	repeatedBy uint64
	// inDoubt marks one that may have been committed, and so must stay as it was.
	inDoubt bool
}

// collector gathers the events of the rows that a write and its associations wrote.
type collector struct {
	ledger ledger.Ledger
	tx     ledger.Tx
	fates  map[string]ledger.Fate
	seen   map[*entry]bool
	owed   []owed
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
	c := collector{ledger: w.box.ledger, tx: tx, fates: map[string]ledger.Fate{}, seen: map[*entry]bool{}}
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
	receipt, err := w.box.ledger.Enqueue(ctx, tx, events, again)
	if err == nil {
		for _, e := range w.enqueued {
			e.Receipt, e.Done = receipt, receipt == ""
		}
	}
	return err
}

func (c *collector) add(ctx context.Context, r row) error {
	var recorded []owed
	var early []*entry
	for _, e := range r.entries() {
		isOwed, err := c.isOwed(ctx, e)
		if err != nil {
			return err
		}
		if !isOwed {
			if e.Early && !e.Done {
				early = append(early, e)
			}
			continue
		}
		if c.fates[e.Receipt] == ledger.Unknown {
			recorded = append(recorded, owed{event: *e.Last, entry: e, repeatedBy: e.Write, inDoubt: true})
			continue
		}
		event, err := r.build(ctx, e)
		if err != nil {
			return err
		}
		if r.silent && e.FromHook && event.AggregateID == "" {
			e.Done = true // A hook ran on the blank model of a bulk write.
			continue
		}
		if e.Early = false; mergeIntoEarly(early, e, event) || merge(recorded, e, event) {
			continue
		}
		// One id for all tries, so that consumers can drop a copy sent in doubt.
		if e.ID = cmp.Or(e.ID, event.ID); e.ID == uuid.Nil {
			if e.ID, err = uuid.NewV7(); err != nil {
				return err
			}
		}
		recorded = append(recorded, owed{event: event, entry: e, repeatedBy: e.Write})
	}
	markEarly(recorded)
	for _, o := range recorded {
		o.event.ID, o.entry.Last = o.entry.ID, &o.event
		c.owed = append(c.owed, o)
	}
	emitter, emits := r.model().(outbox.Emitter)
	if !emits || r.silent {
		return nil
	}
	events, err := emitter.OutboxEvents(r.change)
	for _, event := range events {
		event.AggregateID = cmp.Or(event.AggregateID, r.primaryKey(ctx))
		if event.AggregateID == "" {
			return errors.New("the model has no primary key to use as the aggregate id; write a struct and not a map, or set AggregateID")
		}
		c.owed = append(c.owed, owed{event: event})
	}
	return err
}

// isOwed reports whether an entry has yet to be enqueued, or may have been rolled back.
func (c *collector) isOwed(ctx context.Context, e *entry) (_ bool, err error) {
	if c.seen[e] {
		return false, nil
	}
	if c.seen[e] = true; e.Receipt == "" {
		return true, nil
	}
	if c.fates[e.Receipt] == "" {
		if c.fates[e.Receipt], err = c.ledger.Fate(ctx, c.tx, e.Receipt); err != nil {
			return false, err
		}
	}
	e.Done = c.fates[e.Receipt] == ledger.Committed
	return c.fates[e.Receipt] == ledger.Lost || c.fates[e.Receipt] == ledger.Unknown, nil
}
