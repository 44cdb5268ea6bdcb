package bench

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/kafkatest"
)

// contender is one way to get events from a transaction to a broker.
type contender struct {
	name    string
	prepare func(*trial)
	// table, if set, has the columns of plainColumns, and a backlog is copied into it.
	table string
	// enqueue is by default an insert into the table.
	enqueue func(context.Context, *trial, pgx.Tx, []outbox.Event) error
	// The relay is the job, unless connect is set.
	job     job
	connect func(*trial) *kafkatest.Debezium
}

var plainColumns = []string{"id", "aggregate_type", "aggregate_id", "event_type", "payload"}

func plainValues(e outbox.Event) []any {
	return []any{[16]byte(e.ID), e.AggregateType, e.AggregateID, e.Type, e.Payload}
}

func (c contender) insert(ctx context.Context, t *trial, tx pgx.Tx, events []outbox.Event) error {
	if c.enqueue != nil {
		return c.enqueue(ctx, t, tx, events)
	}
	for _, event := range events {
		if _, err := tx.Exec(ctx, "INSERT INTO "+c.table+" (id, aggregate_type, aggregate_id, event_type, payload) VALUES ($1, $2, $3, $4, $5)", plainValues(event)...); err != nil {
			return err
		}
	}
	return nil
}

func (c contender) named(name string) contender {
	c.name = name
	return c
}

// ours is `outbox relay` with no settings but its two URLs.
var ours = contender{
	name: "outbox", table: "outbox_events", prepare: migrate,
	enqueue: func(ctx context.Context, t *trial, tx pgx.Tx, events []outbox.Event) error {
		return t.db.Store.Enqueue(ctx, tx, events...)
	},
}

var (
	oursPolling = contender{name: "outbox-polling", table: ours.table, enqueue: ours.enqueue, prepare: migrateWithoutNotify}
	oursOnWAL   = contender{name: "outbox-wal", table: ours.table, enqueue: ours.enqueue, prepare: migrateWithoutNotify, job: job{Flags: []string{"--source", "wal"}}}

	oursWithoutHistory = contender{name: "outbox-no-history", table: ours.table, enqueue: ours.enqueue, prepare: migrate, job: job{Flags: []string{"--retention", "none"}}}
)

func migrate(t *trial) { require.NoError(t.tb, t.db.Store.Migrate(t.tb.Context())) }

func migrateWithoutNotify(t *trial) {
	migrate(t)
	t.db.Exec("ALTER TABLE outbox_events DISABLE TRIGGER outbox_notify")
}
