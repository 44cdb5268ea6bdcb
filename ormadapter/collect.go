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

// This file collects the events of the rows that a write (one Create, Update or Delete) wrote, and enqueues them.
//
// GORM does not tell a plugin how the caller's transaction ended. So an entry, an event that a model has recorded, stays
// in the model's log (its list of entries) after it is enqueued, with a receipt, a token that identifies the
// transaction. The model's next write asks the database for the outcome of that receipt. Suppose that it finds this log:
//
//	entry     outcome of its receipt        what the write does with the entry
//	placed    committed                     settles it, which takes it out of the log
//	paid      rolled back                   builds the event again, and enqueues it with the same id
//	packed    unknown, as after a crash     enqueues the event as it was last built, with the same id
//	shipped   (never enqueued)              builds the event and enqueues it
//
// An entry whose transaction is still in progress is left as it is. The events that the write
// must enqueue, here the last three, are called due.

// dueEvent is an event that the current write must enqueue.
type dueEvent struct {
	event outbox.Event
	// entry is where the event was recorded. It is nil for an event that an emitter, an [outbox.Emitter],
	// has derived from its state. Such an event uses none of the fields below.
	entry *entry
	// fingerprint is the event's type, aggregate id and a digest of its content. It serves to recognise a
	// repeat: the same event, recorded again by the retry of a failed write.
	fingerprint fingerprint
	// lastRecordedBy is the number of the latest write that recorded the event, at first or as a repeat.
	// Writes are numbered in rising order.
	lastRecordedBy uint64
	// inDoubt is true if an earlier write enqueued the event, and may have committed.
	inDoubt bool
}

// enqueue is the callback just before the commit. In a root write, one that GORM did not make to save another
// write's associations, it enqueues the events of the write's own rows and of its associations' rows together.
func (w *write) enqueue() error {
	w.tagNewEntries(byHook)
	if w.root != w {
		return nil
	}
	// Association.Append is an update of the parent that sets no column. The parent's row is not written,
	// but what the parent has recorded is about the appended rows, and must go with them.
	appended := len(w.unchanged) > 0 && w.wroteAssociation
	if len(w.written) == 0 && !appended {
		return nil
	}
	for i := range w.unchanged {
		w.unchanged[i].skipEmitter = true
	}
	tx, err := transactionOf(w.db)
	if err != nil {
		return err
	}
	ctx := w.db.Statement.Context
	c := collector{write: w, tx: tx, outcomes: map[string]driver.Outcome{}, seen: map[*entry]bool{}}
	for _, r := range slices.Concat(w.unchanged, w.written) {
		if err := c.addRow(ctx, r); err != nil {
			return fmt.Errorf("events of %s: %w", r.schema.Name, err)
		}
	}
	return w.insertEvents(ctx, tx, c.due)
}

// insertEvents puts events in the outbox, and stores the transaction's receipt in the entry of each recorded event.
func (w *write) insertEvents(ctx context.Context, tx driver.QueryTx, due []dueEvent) error {
	var events []outbox.Event
	skipPending := false // An event that was enqueued before may still be in the outbox, under the same id.
	for _, d := range due {
		events = append(events, d.event)
		if d.entry != nil {
			w.enqueued = append(w.enqueued, d.entry)
			skipPending = skipPending || d.entry.Receipt != ""
		}
	}
	if len(w.enqueued) == 0 {
		return w.plugin.enqueue(ctx, tx, events...) // An emitter is asked afresh on each write, and needs no receipt.
	}
	receipt, err := w.plugin.receipts.EnqueueWithReceipt(ctx, tx, events, skipPending)
	if err != nil {
		return err
	}
	for _, e := range w.enqueued {
		e.Receipt = receipt
		e.Settled = receipt == "" // There is no receipt if every event was in the outbox already.
	}
	return nil
}

// collector gathers the due events of one root write, row by row.
type collector struct {
	write *write
	tx    driver.QueryTx
	// outcomes has the outcome of each receipt met so far, so that the database is asked once for each.
	outcomes map[string]driver.Outcome
	// seen has the entries met so far. Copies of a model share entries, and an entry must be enqueued only once.
	seen map[*entry]bool
	due  []dueEvent
}

// addRow adds the events that a row's model has recorded, and then those that it emits.
func (c *collector) addRow(ctx context.Context, r row) error {
	if err := c.addRecorded(ctx, r); err != nil {
		return err
	}
	emitter, emits := r.model().(outbox.Emitter)
	if !emits || r.skipEmitter {
		return nil
	}
	events, err := emitter.OutboxEvents(r.change)
	if len(events) > 0 && r.errIfEmitted != nil {
		return r.errIfEmitted
	}
	for _, event := range events {
		event.AggregateID = cmp.Or(event.AggregateID, r.primaryKey(ctx))
		if event.AggregateID == "" {
			return noAggregateIDError()
		}
		c.due = append(c.due, dueEvent{event: event})
	}
	return err
}

// addRecorded adds the recorded events of a row that are due, oldest first and without repeats.
func (c *collector) addRecorded(ctx context.Context, r row) error {
	entries, err := c.entriesToCheck(ctx, r)
	if err != nil {
		return err
	}
	unique := newDeduplicator()
	for _, e := range entries {
		firstSight := !c.seen[e]
		c.seen[e] = true
		switch outcome := c.outcomes[e.Receipt]; {
		case outcome == driver.Committed:
			e.Settled = true
		case firstSight && outcome == driver.Unknown:
			unique.keep(dueEvent{event: *e.LastBuilt, entry: e, lastRecordedBy: e.FirstWrite, inDoubt: true})
		case firstSight && (e.Receipt == "" || outcome == driver.RolledBack):
			if err := c.buildEntry(ctx, r, e, unique); err != nil {
				return err
			}
		case e.AwaitsRepeat && !e.Settled:
			// The event is enqueued already, and one of the newer entries may be its repeat.
			unique.await(e)
		}
	}
	for _, d := range unique.finish() {
		d.event.ID = d.entry.ID
		d.entry.LastBuilt = &d.event
		c.due = append(c.due, d)
	}
	return nil
}

// buildEntry builds the event of an entry that is new or was rolled back, and adds it to unique unless it is a repeat.
func (c *collector) buildEntry(ctx context.Context, r row, e *entry, unique *deduplicator) error {
	if r.errIfRecorded != nil {
		return r.errIfRecorded
	}
	event, err := r.buildEvent(ctx, e)
	if err != nil {
		return err
	}
	if event.AggregateID == "" {
		if !r.skipEmitter || !e.FromHook {
			return noAggregateIDError()
		}
		// A hook ran on the User{} of a statement like Model(&User{}).Where(...), so the event is about no row.
		e.Settled = true
		c.write.warnOnce(r.schema, warnHookEventDropped)
		return nil
	}
	e.AwaitsRepeat = false // If the entry was awaiting a repeat, that was in a transaction which has rolled back.
	d := dueEvent{event: event, entry: e, fingerprint: fingerprintOf(event), lastRecordedBy: e.FirstWrite}
	if unique.dropIfRepeat(d) {
		return nil
	}
	// The event keeps one id on all tries, so that consumers can drop the second copy that is sent when the
	// outcome of an earlier try is unknown.
	e.ID = cmp.Or(e.ID, event.ID)
	if e.ID == uuid.Nil {
		if e.ID, err = uuid.NewV7(); err != nil {
			return err
		}
	}
	unique.keep(d)
	return nil
}

func noAggregateIDError() error {
	return &outbox.InvalidEventError{
		Field: "AggregateID",
		Reason: "is required, and the model has no primary key to use as the aggregate id; " +
			"set the key on the model, even if Where names the row, or set AggregateID",
	}
}

// entriesToCheck returns the entries of a row that may be due, or that a retry has enqueued and is still expected
// to record again (they await a repeat), oldest first, and puts the outcomes of their receipts in c.outcomes.
//
// It searches each log from the newest entry, and stops at the first entry whose transaction is in
// progress. The write that enqueued that entry dealt with all older entries too, and no rollback to a
// savepoint can undo those without undoing it. So the thousandth write of a model in one transaction costs
// no more than the second. The search goes on only if older entries await their repeats.
func (c *collector) entriesToCheck(ctx context.Context, r row) ([]*entry, error) {
	var entries []*entry
	for _, log := range slices.Backward(r.logs()) {
		pastInProgress := false
		for e := range recording.NewestFirst(log) {
			if err := c.learnOutcome(ctx, e.Receipt, pastInProgress); err != nil {
				return nil, err
			}
			if !pastInProgress && c.outcomes[e.Receipt] == driver.InProgress {
				if !e.SearchPast {
					break
				}
				pastInProgress = true
			}
			entries = append(entries, e)
		}
	}
	slices.Reverse(entries)
	return entries, nil
}

// learnOutcome puts a receipt's outcome in c.outcomes, unless the receipt is empty or is there already.
// It asks the database, unless the caller knows from a newer entry that the transaction is in progress.
func (c *collector) learnOutcome(ctx context.Context, receipt string, knownInProgress bool) (err error) {
	switch {
	case receipt == "" || c.outcomes[receipt] != "":
	case knownInProgress:
		c.outcomes[receipt] = driver.InProgress
	default:
		c.outcomes[receipt], err = c.write.plugin.receipts.Outcome(ctx, c.tx, receipt)
	}
	return err
}
