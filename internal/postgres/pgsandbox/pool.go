package pgsandbox

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/store"
)

// Pool is a pgx pool on a sandbox, which is a scratch outbox that exists for one test run.
type Pool struct {
	// Pgx is exported for tests that run SQL of their own.
	Pgx *pgxpool.Pool

	sandbox *Sandbox
	store   *store.Store
	db      *sql.DB
}

// NewPool implements [sandbox.Sandbox].
func (s *Sandbox) NewPool(size int, dial sandbox.Dial) (sandbox.Pool, error) {
	pool, err := s.newPool(size, dial)
	if err != nil {
		return nil, err
	}
	return pool, nil
}

func (s *Sandbox) newPool(size int, dial sandbox.Dial) (*Pool, error) {
	config := s.config.Copy()
	config.MaxConns, config.MinConns = int32(size), 0 //nolint:gosec // The harness asks for under a hundred.
	config.ConnConfig.DialFunc = dial
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	events, err := store.New(pool, store.Config{Schema: s.schema, MaxPayloadBytes: outbox.MaxPayloadBytes})
	if err != nil {
		pool.Close()
		return nil, err
	}
	return &Pool{Pgx: pool, sandbox: s, store: events, db: stdlib.OpenDBFromPool(pool)}, nil
}

// Store implements [sandbox.Pool].
func (p *Pool) Store() *store.Store { return p.store }

// DB implements [sandbox.Pool].
func (p *Pool) DB() *sql.DB { return p.db }

// Reset implements [sandbox.Pool].
func (p *Pool) Reset() { p.Pgx.Reset() }

// Close implements [sandbox.Pool].
func (p *Pool) Close() {
	_ = p.db.Close() // The handle only borrows the pgx pool's connections.
	p.Pgx.Close()
}

// BeginNative implements [sandbox.Pool], with a transaction that enqueues events through the store.
func (p *Pool) BeginNative(ctx context.Context) (sandbox.Tx, error) {
	tx, err := p.Pgx.Begin(ctx)
	return nativeTx{tx, p.sandbox}, err
}

// BeginPlainSQL implements [sandbox.Pool], with a transaction that enqueues events by INSERT statements of its own.
func (p *Pool) BeginPlainSQL(ctx context.Context) (sandbox.Tx, error) {
	tx, err := p.Pgx.Begin(ctx)
	return plainSQLTx{nativeTx{tx, p.sandbox}}, err
}

// nativeTx is a pgx transaction that enqueues through the store.
type nativeTx struct {
	pgx.Tx
	sandbox *Sandbox
}

func (tx nativeTx) Exec(ctx context.Context, sql string) error {
	_, err := tx.Tx.Exec(ctx, sql)
	return err
}

func (tx nativeTx) Enqueue(ctx context.Context, events []outbox.Event) error {
	return tx.sandbox.Store().Enqueue(ctx, tx.Tx, events...)
}

// plainSQLTx is a pgx transaction that inserts events without the store.
type plainSQLTx struct{ nativeTx }

func (tx plainSQLTx) Enqueue(ctx context.Context, events []outbox.Event) error {
	var batch pgx.Batch
	for _, e := range events {
		payloadColumn := "payload_binary"
		if e.IsJSON() {
			payloadColumn = "payload"
		}
		insert := tx.sandbox.qualify(`
			INSERT INTO sandbox.outbox_events (id, topic, aggregate_type, aggregate_id, event_type,
			                                   schema_version, content_type, headers, ` + payloadColumn + `)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`)
		batch.Queue(insert,
			e.ID, e.Topic, e.AggregateType, e.AggregateID, e.Type, e.SchemaVersion, e.ContentType, e.Headers, e.Payload)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
