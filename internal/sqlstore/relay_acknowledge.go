package sqlstore

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

// Acknowledge locks the events that are free, and moves those.
func (d *Driver) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	var blocked driver.LockedError
	err := d.Transact(ctx, func(c Conn) error {
		var free []int64
		var err error
		if free, blocked.Sequences, err = d.lockEvents(ctx, c, events); err != nil || len(free) == 0 {
			return err
		}
		if keepHistory {
			if err := c.Exec(ctx, d.copyToHistory(free, erasableColumns, "FALSE")); err != nil {
				return err
			}
		}
		return d.deleting(eventsTable)(ctx, c, free)
	})
	if err == nil && len(blocked.Sequences) > 0 {
		return blocked
	}
	return err
}

// lockEvents locks those of the events that it can without waiting, and also lists those that another transaction has locked.
// An event that has gone is in neither list. It must have the id too, since a database can hand a sequence out again.
func (d *Driver) lockEvents(ctx context.Context, c Conn, events []driver.Ref) (free, blocked []int64, err error) {
	if len(events) == 0 {
		return nil, nil, nil
	}
	wanted := make(map[driver.Ref]bool, len(events))
	for _, event := range events {
		wanted[event] = true
	}
	find := func(events []driver.Ref, locking string) (sequences []int64, _ error) {
		listed := make([]int64, len(events))
		for i, event := range events {
			listed[i] = event.Sequence
		}
		query := "SELECT sequence, id FROM " + d.engine.InOrder(eventsTable.name, eventsTable.key, listed) + " " + locking
		found, err := Rows(ctx, c, query, func(ref *driver.Ref) []any { return []any{&ref.Sequence, &ref.ID} })
		for _, event := range found {
			if wanted[event] {
				sequences = append(sequences, event.Sequence)
				delete(wanted, event)
			}
		}
		return sequences, err
	}
	if free, err = find(events, d.syntax.SkipLocked(eventsTable.name)); err != nil || len(wanted) == 0 {
		return free, nil, err
	}
	blocked, err = find(slices.Collect(maps.Keys(wanted)), "")
	return free, blocked, err
}

// An event takes its identityColumns along wherever it moves, and its erasableColumns unless it is being erased.
const (
	identityColumns = "id, aggregate_type, aggregate_id, event_type, schema_version, content_type"
	carriedContent  = "headers, traceparent, tracestate, payload, payload_binary"
	erasableColumns = ", last_error, " + carriedContent
)

// copyToHistory returns the statement that copies events to history, with erasableColumns or with "" for none.
func (d *Driver) copyToHistory(sequences []int64, content, isDiscarded string) string {
	columns := "sequence, created_at, attempts, replay_of, destination, " + identityColumns + content
	return fmt.Sprintf(`
		INSERT INTO outbox_history (finished_at, discarded, was_retried, %s)
		SELECT %s, %s, attempts > 0, %[1]s FROM outbox_events %[4]s WHERE sequence IN (%s)`,
		columns, d.now(), isDiscarded, d.syntax.UseIndex(""), numbers(sequences))
}
