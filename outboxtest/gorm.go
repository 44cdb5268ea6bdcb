package outboxtest

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// OnGORM stands in for PostgreSQL on a test's SQLite database. Call it before
// ormadapter.New. The plugin and Enqueue then write to a table that this creates, so
// rollbacks work as they really do. The store and the inbox still need PostgreSQL.
func OnGORM(tb testing.TB, db *gorm.DB) *Outbox {
	tb.Helper()
	fake := standIn{db}
	o := &Outbox{tb: tb, backing: fake}
	switch {
	case db.Name() == "postgres":
		o.must(errors.New("this is PostgreSQL, which needs no stand-in; use On with the outbox's Store"))
	case db.Plugins["outbox"] != nil:
		o.must(errors.New("the plugin is in use already; call OnGORM first"))
	}
	o.must(errors.Join(db.AutoMigrate(&eventRow{}), db.Use(fake)))
	return o
}

// eventRow stays once it is drained, to show that its transaction committed.
type eventRow struct {
	ID      int64 `gorm:"primaryKey"`
	Receipt string
	Event   string
	Drained bool
}

func (eventRow) TableName() string { return "outboxtest_events" }

type standIn struct{ db *gorm.DB }

func (standIn) Name() string { return driver.StandInPlugin }

func (standIn) Initialize(*gorm.DB) error { return nil }

func (standIn) EnqueueSQL(ctx context.Context, tx store.SQLTx, events ...outbox.Event) error {
	return insert(ctx, tx, "", events)
}

func (standIn) EnqueueWithReceipt(ctx context.Context, tx driver.QueryTx, events []outbox.Event, _ bool) (string, error) {
	receipt := uuid.NewString()
	return receipt, insert(ctx, tx, receipt, events)
}

func insert(ctx context.Context, tx store.SQLTx, receipt string, events []outbox.Event) error {
	if err := validate(events); err != nil {
		return err
	}
	for _, event := range events {
		encoded, err := json.Marshal(asStored(event))
		if err == nil {
			_, err = tx.ExecContext(ctx, "INSERT INTO outboxtest_events (receipt, event, drained) VALUES (?, ?, false)", receipt, string(encoded))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (standIn) Outcome(ctx context.Context, tx driver.QueryTx, receipt string) (driver.Outcome, error) {
	var rows int
	if err := tx.QueryRowContext(ctx, "SELECT count(*) FROM outboxtest_events WHERE receipt = ?", receipt).Scan(&rows); err != nil || rows == 0 {
		return driver.RolledBack, err
	}
	return driver.InProgress, nil // It may have committed, which also means that it is not sent again.
}

// Abort does nothing: in SQLite a failed statement leaves the transaction usable.
func (standIn) Abort(context.Context, driver.QueryTx) {}

func (s standIn) pending() (events []store.StoredEvent, _ error) {
	var rows []eventRow
	if err := s.db.Where("NOT drained").Order("id").Find(&rows).Error; err != nil {
		return nil, err
	}
	for _, row := range rows {
		var event store.StoredEvent
		if err := json.Unmarshal([]byte(row.Event), &event); err != nil {
			return nil, err
		}
		event.Sequence = row.ID
		events = append(events, event)
	}
	return events, nil
}

func (s standIn) published(events []store.StoredEvent) error {
	var ids []int64
	for _, e := range events {
		ids = append(ids, e.Sequence)
	}
	return s.db.Model(&eventRow{}).Where(ids).Update("drained", true).Error
}
