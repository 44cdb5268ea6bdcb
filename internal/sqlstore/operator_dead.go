package sqlstore

import (
	"context"
	"fmt"

	"github.com/outbox/outbox/internal/driver"
)

// A relay's dead letter, an event that is tried no more, stays in the events table with dead_at set. The later events of its key
// (topic and aggregate id) wait behind a hold, a row in outbox_holds, which a retry or a discard makes due.

// changeable returns the rows that an operator may retry or discard.
func changeable(selection driver.Selection) rowSet {
	switch {
	case selection.Consumer != "":
		return changeableParked(selection)
	case len(selection.IDs) > 0:
		return rowSet{eventsTable, "(" + deadRows.state + " OR " + failingRows.state + ")"}
	}
	return deadRows
}

// CountDead counts what RetryDead and DiscardDead would change.
func (d *Driver) CountDead(ctx context.Context, selection driver.Selection) (int64, error) {
	rows := changeable(selection)
	return d.count(ctx, rows.table, d.matching(rows, selection))
}

// DeadGroups reads every dead letter that matches.
func (d *Driver) DeadGroups(ctx context.Context, selection driver.Selection, limit int) (groups []driver.DeadGroup, _ error) {
	rows, consumer := deadRows, "''"
	if selection.Consumer != "" {
		rows.table, consumer = parkedTable, "consumer"
	}
	query := fmt.Sprintf(`
		SELECT %s, destination, last_error, count(*), %s FROM %s WHERE %s
		GROUP BY 1, 2, 3 ORDER BY 4 DESC, 5 DESC LIMIT %d`,
		consumer, asText("max(dead_at)"), rows.table.name, d.matching(rows, selection), limit)
	err := d.Use(ctx, func(c Conn) (err error) {
		groups, err = Rows(ctx, c, query, func(g *driver.DeadGroup) []any {
			return []any{&g.Consumer, &g.Topic, textInto(&g.LastError), &g.Count, timeInto(&g.LatestAt)}
		})
		return err
	})
	return groups, err
}

// RetryDead changes the rows in place, so that each keeps its sequence, and so its turn in its key.
func (d *Driver) RetryDead(ctx context.Context, selection driver.Selection) (int64, error) {
	return d.changeDead(ctx, selection, d.retry, d.retryParked())
}

// DiscardDead moves a relay's dead letters to history, even if the relays are set to keep no history of published events.
func (d *Driver) DiscardDead(ctx context.Context, selection driver.Selection) (int64, error) {
	return d.changeDead(ctx, selection, d.discarding(erasableColumns), d.discardParked())
}

func (d *Driver) changeDead(ctx context.Context, selection driver.Selection, ofRelays, ofConsumers change) (int64, error) {
	rows, apply := changeable(selection), ofRelays
	if rows.table == parkedTable {
		apply = ofConsumers
	}
	return d.changeInSteps(ctx, rows.table, d.matching(rows, selection), apply)
}

// retry gives each event's key a due hold, even if it had none, since the event lies below the relay's floor.
// A key that is held behind some other dead letter stays so.
func (d *Driver) retry(ctx context.Context, c Conn, sequences []int64) error {
	keys, err := keysOf(ctx, c, sequences)
	if err != nil {
		return err
	}
	now := d.now()
	rows := make([]string, len(keys))
	for i, key := range keys {
		rows[i] = fmt.Sprintf("(%s, %s, 0, %s)", d.syntax.Text(key.AggregateID), d.syntax.Text(key.Topic), now)
	}
	if err := insertHolds(ctx, c, d.syntax.InsertIgnore, rows); err != nil {
		return err
	}
	makeDue := fmt.Sprintf("UPDATE outbox_holds SET due_at = %s WHERE (due_at < %s OR sequence IN (%s)) AND ",
		now, never, numbers(sequences))
	if err := d.forKeys(ctx, c, makeDue, keys); err != nil {
		return err
	}
	return setting(eventsTable, "dead_at = NULL, attempts = 0")(ctx, c, sequences)
}

// discarding returns the change that moves events to history as discarded, with erasableColumns or with "" for none.
// It frees the keys that were waiting for them.
func (d *Driver) discarding(content string) change {
	return func(ctx context.Context, c Conn, sequences []int64) error {
		keys, err := keysOf(ctx, c, sequences)
		if err != nil {
			return err
		}
		makeDue := fmt.Sprintf("UPDATE outbox_holds SET due_at = %s WHERE sequence IN (%s) AND ", d.now(), numbers(sequences))
		if err := d.forKeys(ctx, c, makeDue, keys); err != nil {
			return err
		}
		return c.Exec(ctx,
			d.copyToHistory(sequences, content, "TRUE"), d.engine.DeleteByNumber(eventsTable.name, eventsTable.key, sequences))
	}
}

func keysOf(ctx context.Context, c Conn, sequences []int64) ([]driver.Key, error) {
	return Rows(ctx, c, "SELECT destination, aggregate_id FROM outbox_events WHERE sequence IN ("+numbers(sequences)+")",
		func(key *driver.Key) []any { return []any{&key.Topic, &key.AggregateID} })
}
