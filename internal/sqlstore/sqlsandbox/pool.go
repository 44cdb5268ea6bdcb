package sqlsandbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/store"
)

// Pool is a [sandbox.Pool] on database/sql.
type Pool struct {
	sandbox *Sandbox
	db      *sql.DB
	store   *store.Store
	size    int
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
	db, err := s.database.Open(dial)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	events, err := s.database.NewStore(db, store.Config{TablePrefix: s.Prefix, MaxPayloadBytes: outbox.MaxPayloadBytes})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Pool{sandbox: s, db: db, store: events, size: size}, nil
}

// Store implements [sandbox.Pool].
func (p *Pool) Store() *store.Store { return p.store }

// DB implements [sandbox.Pool].
func (p *Pool) DB() *sql.DB { return p.db }

// Reset implements [sandbox.Pool].
func (p *Pool) Reset() {
	p.db.SetMaxIdleConns(0)
	p.db.SetMaxIdleConns(p.size)
}

// Close implements [sandbox.Pool].
func (p *Pool) Close() { _ = p.db.Close() } // A fault may have broken its connections.

// BeginNative implements [sandbox.Pool], with a transaction that enqueues events through the store.
func (p *Pool) BeginNative(ctx context.Context) (sandbox.Tx, error) {
	tx, err := p.db.BeginTx(ctx, nil)
	return nativeTx{tx, p}, err
}

// BeginPlainSQL implements [sandbox.Pool], with a transaction that enqueues events by an INSERT of its own.
func (p *Pool) BeginPlainSQL(ctx context.Context) (sandbox.Tx, error) {
	tx, err := p.db.BeginTx(ctx, nil)
	return plainSQLTx{nativeTx{tx, p}}, err
}

type nativeTx struct {
	tx   *sql.Tx
	pool *Pool
}

func (n nativeTx) Exec(ctx context.Context, statement string) error {
	_, err := n.tx.ExecContext(ctx, statement)
	return err
}

func (n nativeTx) Enqueue(ctx context.Context, events []outbox.Event) error {
	return n.pool.store.EnqueueSQL(ctx, n.tx, events...)
}

func (n nativeTx) Commit(context.Context) error   { return n.tx.Commit() }
func (n nativeTx) Rollback(context.Context) error { return n.tx.Rollback() }

type plainSQLTx struct{ nativeTx }

func (p plainSQLTx) Enqueue(ctx context.Context, events []outbox.Event) error {
	var rows []string
	var args []any
	for _, e := range events {
		headers, err := json.Marshal(e.Headers)
		if err != nil {
			return err
		}
		args = append(args, e.ID, e.Topic, e.AggregateType, e.AggregateID, e.Type, e.SchemaVersion, e.ContentType,
			string(headers))
		if e.IsJSON() {
			rows, args = append(rows, "(?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"), append(args, string(e.Payload))
		} else {
			rows, args = append(rows, "(?, ?, ?, ?, ?, ?, ?, ?, NULL, COALESCE(?, x''))"), append(args, e.Payload)
		}
	}
	_, err := p.tx.ExecContext(ctx, p.pool.sandbox.Qualify(`
		INSERT INTO sandbox_events (id, topic, aggregate_type, aggregate_id, event_type, schema_version, content_type,
		                            headers, payload, payload_binary) VALUES `+strings.Join(rows, ",")), args...)
	return err
}

// NewInbox implements [sandbox.Pool].
func (p *Pool) NewInbox(config inbox.Config) (sandbox.Inbox, error) {
	in, err := inbox.NewSQL(p.store, p.db, config)
	return effectsInbox{in, p.sandbox}, err
}

// effectsInbox is an inbox whose handlers write to a sandbox's effects table.
type effectsInbox struct {
	inbox   *inbox.Inbox[*sql.Tx]
	sandbox *Sandbox
}

func (in effectsInbox) Consume(
	ctx context.Context, subscriber message.Subscriber, topic string, batchSize int, handle sandbox.Handler,
) error {
	return in.inbox.ConsumeBatches(ctx, subscriber, topic, inbox.BatchConfig{Size: batchSize},
		func(ctx context.Context, tx *sql.Tx, messages []*message.Message) error {
			return handle(ctx, messages, func(effects [][]byte) error {
				args := make([]any, len(effects))
				for i, effect := range effects {
					args[i] = effect
				}
				insert := "INSERT INTO sandbox_effects (data) VALUES (?)" + strings.Repeat(", (?)", len(effects)-1)
				_, err := tx.ExecContext(ctx, in.sandbox.Qualify(insert), args...)
				return err
			})
		})
}
