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
	"github.com/outbox/outbox/internal/support/retry"
)

// Triggers on the events table and on the table of scheduled events send a notification when a writer commits. Both
// tables, and all outboxes with the same table prefix, share a channel, so the notification's payload is the table's OID.

const (
	listenSQL     = "LISTEN outbox_events"
	listenTimeout = 10 * time.Second
	// probeTimeout is how long a notification may take before LISTEN counts as not working.
	probeTimeout = 3 * time.Second
	// listenCheckInterval is how soon a connection that died silently is noticed.
	listenCheckInterval = 30 * time.Second
)

// noSilentCommitSQL is true if no writer of the table $1 is committing at this moment, so that the next to commit will notify.
//
// Of the writers that commit together only one notifies, and the trigger outbox_notify has each of them hold this
// lock, shared, until its events are visible. The lock is given back at once, since all writers notify while it is taken.
const noSilentCommitSQL = `
	SELECT CASE WHEN pg_try_advisory_lock(1868724347, $1::oid::integer) THEN pg_advisory_unlock(1868724347, $1::oid::integer)
	            ELSE false END`

// Listen picks this outbox's notifications out of the channel's.
func (d *Driver) Listen(ctx context.Context, listener driver.Listener) error {
	identifying, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	var events, scheduled string
	err := d.transact(identifying, sqlOf(`SELECT $1::text::regclass::oid::text, $2::text::regclass::oid::text`,
		d.names.of(eventsTable), d.names.of(scheduledTable)).into(&events, &scheduled))
	if err != nil {
		return err
	}
	return d.listenToChannel(ctx, func(tableOID string) (mute time.Duration) {
		if tableOID == scheduled || tableOID == anyTable {
			listener.Scheduled()
		}
		if tableOID == events || tableOID == anyTable {
			return listener.Committed()
		}
		return 0
	})
}

// anyTable stands for a table's OID when listening begins, since any table's notifications may have been missed.
const anyTable = ""

// listenToChannel calls wake with [anyTable] once it is listening, and then with each notification's payload. If wake
// returns a duration, it stops listening for that long. It keeps a connection of its own, outside the pool.
func (d *Driver) listenToChannel(ctx context.Context, wake func(tableOID string) (mute time.Duration)) error {
	var mute time.Duration
	notified := func(tableOID string) { mute = max(mute, wake(tableOID)) }
	conn, err := d.subscribe(ctx, notified)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	// A former primary that stays up would keep the connection, and never notify again. So ctx ends at a failover.
	ctx, cancel := d.pool.UntilMoved(ctx)
	defer cancel()
	notified(anyTable)
	for err == nil {
		err = receiveWhile(ctx, conn, func() bool { return mute == 0 })
		if err == nil && mute > 0 {
			if err = d.stopListeningFor(ctx, conn, mute); err == nil {
				mute = wake(anyTable)
			}
		}
	}
	return cmp.Or(context.Cause(ctx), err)
}

// receiveWhile takes in notifications for as long as a condition holds. After listenCheckInterval it
// checks that the connection still answers, and returns.
func receiveWhile(ctx context.Context, conn *pgconn.PgConn, condition func() bool) (err error) {
	interval, cancel := context.WithTimeout(ctx, listenCheckInterval)
	defer cancel()
	for err == nil && condition() {
		err = conn.WaitForNotification(interval)
	}
	if !pgconn.Timeout(err) || ctx.Err() != nil {
		return err
	}
	check, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	return conn.Ping(check)
}

// stopListeningFor returns when the connection is listening again.
func (d *Driver) stopListeningFor(ctx context.Context, conn *pgconn.PgConn, duration time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, duration+listenTimeout)
	defer cancel()
	if err := conn.Exec(ctx, "UNLISTEN *").Close(); err != nil {
		return err
	}
	retry.Sleep(ctx, duration)
	return conn.Exec(ctx, d.names.apply(listenSQL)).Close()
}

// subscribe opens a connection outside the pool that calls wake with the payload of each notification on the channel.
func (d *Driver) subscribe(ctx context.Context, wake func(tableOID string)) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	config, err := d.pool.Config(ctx)
	if err != nil {
		return nil, err
	}
	config.OnNotification = func(_ *pgconn.PgConn, notification *pgconn.Notification) {
		if notification.Payload != "" { // The probe's has none.
			wake(notification.Payload)
		}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err = d.probeListen(ctx, conn); err == nil {
		err = conn.Exec(ctx, d.names.apply(listenSQL)).Close()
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
