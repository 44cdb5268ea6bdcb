package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
)

// A trigger on the events table sends a notification when a writer commits. Outboxes with the same table
// prefix share a channel, so the notification's payload is the table's OID.

const (
	listenTimeout = 10 * time.Second
	// probeTimeout is how long a notification may take before LISTEN counts as not working.
	probeTimeout = 3 * time.Second
	// listenCheckInterval is how soon a connection that died silently is noticed.
	listenCheckInterval = 30 * time.Second
)

// Listen calls wake once it is listening, and then for each notification. It keeps a connection of its own, outside the pool.
func (d *Driver) Listen(ctx context.Context, wake func()) error {
	conn, err := d.subscribe(ctx, wake)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	// A former primary that stays up would keep the connection, and never notify again. So ctx ends at a failover.
	ctx, cancel := d.pool.UntilMoved(ctx)
	defer cancel()
	wake()
	for {
		quiet, cancel := context.WithTimeout(ctx, listenCheckInterval)
		err := conn.WaitForNotification(quiet)
		cancel()
		if pgconn.Timeout(err) && ctx.Err() == nil {
			check, cancel := context.WithTimeout(ctx, listenTimeout)
			err = conn.Ping(check)
			cancel()
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
}

// subscribe opens a connection outside the pool that calls wake for this table's notifications.
func (d *Driver) subscribe(ctx context.Context, wake func()) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	var tableOID string
	err := d.transact(ctx, sqlOf(`SELECT $1::text::regclass::oid::text`, d.names.of(eventsTable)).into(&tableOID))
	if err != nil {
		return nil, err
	}
	config, err := d.pool.Config(ctx)
	if err != nil {
		return nil, err
	}
	config.OnNotification = func(_ *pgconn.PgConn, notification *pgconn.Notification) {
		if notification.Payload == tableOID {
			wake()
		}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err = d.probeListen(ctx, conn); err == nil {
		err = conn.Exec(ctx, d.names.apply("LISTEN outbox_events")).Close()
	}
	if err != nil {
		_ = conn.Close(ctx) // A failure to close would add nothing to err.
		return nil, err
	}
	return conn, nil
}

// probeListen tries LISTEN on a throw-away channel. Behind a pooler in transaction mode
// LISTEN succeeds but sticks to a shared backend, and the real channel's
// notifications would pile up in whichever clients use that backend next.
func (d *Driver) probeListen(ctx context.Context, conn *pgconn.PgConn) error {
	channel := "probe_" + strings.ToLower(rand.Text())
	if err := conn.Exec(ctx, "LISTEN "+channel).Close(); err != nil {
		if sqlState(err) != "" && !conn.IsClosed() {
			return fmt.Errorf("%w: %w", driver.ErrCannotListen, err)
		}
		return err
	}
	if err := d.transact(ctx, sqlOf("NOTIFY "+channel)); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := conn.WaitForNotification(wait)
	if pgconn.Timeout(err) && ctx.Err() == nil {
		return driver.ErrCannotListen
	}
	if err != nil {
		return err
	}
	return conn.Exec(ctx, "UNLISTEN "+channel).Close()
}
