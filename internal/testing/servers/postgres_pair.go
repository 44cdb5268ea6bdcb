package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/support/retry"
)

// PostgresPair is a primary, and a place for a streaming standby that can take over from it.
// Its methods must not be called concurrently.
type PostgresPair struct {
	// Primary and Other swap at each promotion. Other is down until StartStandby.
	Primary, Other *Postgres
	hosts          string
}

// StartPostgresPair starts the primary. Both servers get the settings, written as "name=value".
func StartPostgresPair(ctx context.Context, settings ...string) (*PostgresPair, error) {
	first, err := StartPostgres(ctx, settings...)
	if err != nil {
		return nil, err
	}
	second, err := newPostgres(ctx, first.bin, settings)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	return &PostgresPair{Primary: first, Other: second, hosts: first.Address() + "," + second.Address()}, nil
}

// URL lists both servers, starting with the one that began as the primary, and has no parameter to choose between them.
func (p *PostgresPair) URL(database string) string { return postgresURL(p.hosts, database) }

// Close kills both servers and removes their directories.
func (p *PostgresPair) Close() error { return errors.Join(p.Primary.Close(), p.Other.Close()) }

// Crash kills whichever server is the primary.
func (p *PostgresPair) Crash(ctx context.Context, topic string) (restart func(context.Context) error, _ error) {
	return p.Primary.Crash(ctx, topic)
}

// StartStandby makes Other a fresh copy of the primary, which it then follows.
func (p *PostgresPair) StartStandby(ctx context.Context) error {
	p.Other.Kill()
	if err := os.RemoveAll(p.Other.DataDir()); err != nil {
		return err
	}
	err := p.Other.Run(ctx, filepath.Join(p.Other.bin, "pg_basebackup"), "--dbname", p.Primary.URL("postgres"),
		"--pgdata", p.Other.DataDir(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	if err != nil {
		return err
	}
	return p.Other.Start(ctx)
}

// AwaitStandby waits until the standby has applied all that the primary has logged so far.
func (p *PostgresPair) AwaitStandby(ctx context.Context) error {
	var position string
	err := p.Primary.withConnection(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&position)
	})
	if err != nil {
		return err
	}
	return p.Other.await(ctx, "SELECT pg_last_wal_replay_lsn() >= '"+position+"'")
}

// Promote makes the standby the primary, with whatever it has received. It leaves the former primary alone.
func (p *PostgresPair) Promote(ctx context.Context) error {
	p.Primary, p.Other = p.Other, p.Primary
	return p.Primary.await(ctx, "SELECT pg_promote()")
}

// SwitchOver has a new standby take over, and loses no commit. The former primary stays up
// and read-only, with its connections open, until the returned function kills it. Its unused
// string argument lets it serve as a target.Kill, a fault for the conformance suite.
func (p *PostgresPair) SwitchOver(ctx context.Context, _ string) (retire func(context.Context) error, _ error) {
	if err := p.StartStandby(ctx); err != nil {
		return nil, err
	}
	if err := p.Primary.MakeReadOnly(ctx); err != nil {
		return nil, err
	}
	if err := p.AwaitStandby(ctx); err != nil {
		return nil, err
	}
	return func(context.Context) error {
		p.Other.Kill()
		return nil
	}, p.Promote(ctx)
}

// MakeReadOnly has the server refuse writes, and waits for the transactions that may still write.
func (s *Postgres) MakeReadOnly(ctx context.Context) error {
	err := s.withConnection(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "ALTER SYSTEM SET default_transaction_read_only = on")
		if err == nil {
			_, err = conn.Exec(ctx, "SELECT pg_reload_conf()")
		}
		return err
	})
	if err != nil {
		return err
	}
	// A new connection sees the setting only after PostgreSQL has told the existing connections
	// to reload theirs, so this waits for that reload.
	if err := s.await(ctx, "SELECT current_setting('transaction_read_only')::boolean"); err != nil {
		return err
	}
	return s.await(ctx, `SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'client backend'
		AND xact_start < to_timestamp(`+strconv.FormatInt(time.Now().UnixMicro(), 10)+` / 1e6))`)
}

// withConnection calls use with a new connection of the superuser to the database "postgres".
func (s *Postgres) withConnection(ctx context.Context, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

// await runs a query, each time on a new connection, until it gives true.
func (s *Postgres) await(ctx context.Context, query string) error {
	ctx, cancel := context.WithTimeout(ctx, StartTimeout)
	defer cancel()
	for {
		var isTrue bool
		err := s.withConnection(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, query).Scan(&isTrue) })
		if err != nil {
			return fmt.Errorf("wait for %s: %w", query, err)
		}
		if isTrue {
			return nil
		}
		retry.Sleep(ctx, 20*time.Millisecond)
	}
}
