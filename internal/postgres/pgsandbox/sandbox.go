// Package pgsandbox implements the interfaces of package sandbox for PostgreSQL, and those interfaces document its
// methods. A sandbox is a scratch outbox for one run of the harness that injects faults. Here each sandbox is a schema.
// The SQL calls that schema "sandbox", and the method qualify puts in its real name.
package pgsandbox

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/store"
)

// Provider makes sandboxes in one database.
type Provider struct {
	// Config is copied for each pool, which then gets a size and a dial function of its own.
	Config *pgxpool.Config
}

// Describe implements [sandbox.Provider].
func (p Provider) Describe(ctx context.Context) (description string, _ error) {
	conn, err := pgx.ConnectConfig(ctx, p.Config.ConnConfig)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, `
		SELECT format('PostgreSQL %s, fsync %s, synchronous_commit %s', split_part(current_setting('server_version'), ' ', 1),
		              current_setting('fsync'), current_setting('synchronous_commit'))`).Scan(&description)
	return description, err
}

// NewSandbox implements [sandbox.Provider].
func (p Provider) NewSandbox(name string) (sandbox.Sandbox, error) {
	// One connection may keep a transaction open to cause a fault, as by holding a lock, while the others inspect the tables.
	const ownConnections = 3
	s := &Sandbox{config: p.Config, schema: name}
	var err error
	if s.own, err = s.newPool(ownConnections, new(net.Dialer).DialContext); err != nil {
		return nil, err
	}
	return s, nil
}

// Sandbox is an outbox in a schema of its own.
type Sandbox struct {
	config *pgxpool.Config
	schema string
	// own is the pool for setting the sandbox up and inspecting it. It dials directly, so no injected network fault reaches it.
	own *Pool
	// created is set once the schema exists.
	created bool
}

var _ sandbox.Replication = (*Sandbox)(nil)

// qualify replaces the schema name "sandbox" in a statement with the real one, which needs no quotes.
func (s *Sandbox) qualify(text string) string {
	return strings.ReplaceAll(text, "sandbox.", s.schema+".")
}

// Create implements [sandbox.Sandbox].
func (s *Sandbox) Create(ctx context.Context, keys int) error {
	if err := s.exec(ctx, "CREATE SCHEMA "+s.schema); err != nil {
		return fmt.Errorf("create a schema, which needs CREATE on the database: %w", err)
	}
	s.created = true
	if err := s.Store().Migrate(ctx); err != nil {
		return err
	}
	return s.exec(ctx, fmt.Sprintf(`
		CREATE TABLE sandbox.writes (tx bigint PRIMARY KEY);
		CREATE TABLE sandbox.effects (number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, data bytea NOT NULL);
		CREATE TABLE sandbox.keys (id integer PRIMARY KEY);
		INSERT INTO sandbox.keys SELECT generate_series(0, %d);
		ANALYZE sandbox.keys`, keys-1))
}

// Drop implements [sandbox.Sandbox].
func (s *Sandbox) Drop(ctx context.Context) error {
	defer s.own.Close()
	if !s.created {
		return nil
	}
	s.Reset() // The pool's connections are dead if the server has been restarted.
	// A publication belongs to the database, so it would outlive the schema.
	err := s.exec(ctx, fmt.Sprintf("DROP SCHEMA %s CASCADE; DROP PUBLICATION IF EXISTS %[1]s_outbox_events", s.schema))
	if err != nil {
		return fmt.Errorf("drop the schema %s by hand: %w", s.schema, err)
	}
	return nil
}

// Store implements [sandbox.Sandbox].
func (s *Sandbox) Store() *store.Store { return s.own.store }

func (s *Sandbox) exec(ctx context.Context, sql string) error {
	_, err := s.own.Pgx.Exec(ctx, s.qualify(sql))
	return err
}

// withOpenTransaction runs some SQL in a transaction, and keeps that open until during has returned.
func (s *Sandbox) withOpenTransaction(ctx context.Context, sql string, during func() error) error {
	return pgx.BeginFunc(ctx, s.own.Pgx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, s.qualify(sql)); err != nil {
			return err
		}
		return during()
	})
}

// queryValue runs a query for one value.
func queryValue[T any](ctx context.Context, s *Sandbox, sql string) (value T, _ error) {
	err := s.own.Pgx.QueryRow(ctx, s.qualify(sql)).Scan(&value)
	return value, err
}

// queryRows runs a query whose columns are T's fields, in order.
func queryRows[T any](ctx context.Context, s *Sandbox, sql string) ([]T, error) {
	rows, err := s.own.Pgx.Query(ctx, s.qualify(sql))
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}
