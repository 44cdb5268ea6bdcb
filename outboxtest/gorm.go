package outboxtest

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// OnGORM stands in for PostgreSQL on a test's SQLite database. Call it before ormadapter.New. The adapter's
// GORM plugin and its Enqueue method then write to a table that OnGORM creates, so rollbacks work as they
// really do. The adapter's Store and Inbox methods are then of no use: for a real outbox on SQLite, migrate one and use [On].
func OnGORM(tb testing.TB, db *gorm.DB) *Outbox {
	tb.Helper()
	fake := standIn{db}
	o := &Outbox{tb: tb, storage: fake}
	switch {
	case db.Name() == "postgres":
		o.must(errors.New("this is PostgreSQL, which needs no stand-in; use On with the outbox's Store"))
	case db.Plugins["outbox"] != nil:
		o.must(errors.New("the plugin is in use already; call OnGORM first"))
	}
	o.must(errors.Join(db.AutoMigrate(&eventRow{}), db.Use(fake)))
	return o
}

// eventRow is an event in the test's database. Taking it out, as by draining or cancelling it, marks the
// row instead of deleting it, because Outcome takes a missing row to mean that the event's transaction rolled back.
type eventRow struct {
	ID      int64 `gorm:"primaryKey"`
	Receipt string
	Event   string // A store.StoredEvent, as JSON.
	Name    string // The name of its schedule.
	Drained bool
}

func (eventRow) TableName() string { return "outboxtest_events" }

// standIn is the storage behind [OnGORM]. It is also a GORM plugin with no callbacks, so that
// ormadapter.New can find it by name, and enqueue through it instead of through a real store.
type standIn struct{ db *gorm.DB }

func (standIn) Name() string { return driver.StandInPlugin }

func (standIn) Initialize(*gorm.DB) error { return nil }

func (standIn) EnqueueSQL(ctx context.Context, tx store.SQLTx, events ...outbox.Event) error {
	return insert(ctx, tx, "", events)
}

// EnqueueWithReceipt stores the events with a random receipt, a token by which the GORM plugin later asks Outcome
// whether they were rolled back. It ignores the last argument, which asks it to skip events that are in the table
// already. The plugin enqueues such events only when a transaction's outcome is unknown, which Outcome never reports.
func (standIn) EnqueueWithReceipt(ctx context.Context, tx driver.QueryTx, events []outbox.Event, _ bool) (string, error) {
	receipt := uuid.NewString()
	return receipt, insert(ctx, tx, receipt, events)
}

func insert(ctx context.Context, tx store.SQLTx, receipt string, events []outbox.Event) error {
	if err := validate(events); err != nil {
		return err
	}
	for _, event := range events {
		if err := insertStored(ctx, tx, receipt, asStored(event)); err != nil {
			return err
		}
	}
	return nil
}

func insertStored(ctx context.Context, tx driver.Tx, receipt string, event store.StoredEvent) error {
	encoded, err := json.Marshal(event)
	if err == nil && event.ScheduleName != "" {
		_, err = cancel(ctx, tx, event.ScheduleName)
	}
	if err != nil {
		return err
	}
	const insertSQL = "INSERT INTO outboxtest_events (receipt, event, name, drained) VALUES (?, ?, ?, false)"
	_, err = tx.ExecContext(ctx, insertSQL, receipt, string(encoded), event.ScheduleName)
	return err
}

func (standIn) CancelSQL(ctx context.Context, tx store.SQLTx, name string) (bool, error) {
	if err := driver.CheckScheduleName(name); err != nil {
		return false, err
	}
	return cancel(ctx, tx, name)
}

func cancel(ctx context.Context, tx driver.Tx, name string) (bool, error) {
	result, err := tx.ExecContext(ctx, "UPDATE outboxtest_events SET drained = true WHERE name = ? AND NOT drained", name)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// Outcome reports RolledBack if no row has the receipt, and otherwise InProgress. The rows may in fact have committed, but
// the difference does not matter: whether they are committed or in progress, the plugin does not enqueue their events again.
func (standIn) Outcome(ctx context.Context, tx driver.QueryTx, receipt string) (driver.Outcome, error) {
	var rows int
	err := tx.QueryRowContext(ctx, "SELECT count(*) FROM outboxtest_events WHERE receipt = ?", receipt).Scan(&rows)
	if err != nil || rows == 0 {
		return driver.RolledBack, err
	}
	return driver.InProgress, nil
}

// Abort does nothing. A real store keeps a transaction from committing by running a statement
// that fails, but in SQLite a failed statement leaves the transaction usable.
func (standIn) Abort(context.Context, driver.QueryTx) {}

func (s standIn) pending() ([]store.StoredEvent, error) { return s.list(false) }

func (s standIn) scheduled() ([]store.StoredEvent, error) {
	events, err := s.list(true)
	return earliestFirst(events), err
}

// advance writes each scheduled event anew, so that one which has come due goes behind the pending events.
func (s standIn) advance(by time.Duration) error {
	waiting, err := s.scheduled()
	if err != nil || len(waiting) == 0 {
		return err
	}
	now := time.Now()
	err = s.markPublished(waiting)
	for _, event := range waiting {
		err = errors.Join(err, insertStored(s.db.Statement.Context, s.db.ConnPool, "", broughtForward(event, by, now)))
	}
	return err
}

// list returns either the pending or the scheduled events, in the order of writing.
func (s standIn) list(scheduled bool) (events []store.StoredEvent, _ error) {
	var rows []eventRow
	if err := s.db.Where("NOT drained").Order("id").Find(&rows).Error; err != nil {
		return nil, err
	}
	for _, row := range rows {
		var event store.StoredEvent
		if err := json.Unmarshal([]byte(row.Event), &event); err != nil {
			return nil, err
		}
		if (event.Status == store.Scheduled) == scheduled {
			event.Sequence = row.ID
			events = append(events, event)
		}
	}
	return events, nil
}

func (s standIn) markPublished(events []store.StoredEvent) error {
	var ids []int64
	for _, e := range events {
		ids = append(ids, e.Sequence)
	}
	return s.db.Model(&eventRow{}).Where(ids).Update("drained", true).Error
}
