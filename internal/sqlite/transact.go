package sqlite

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/outbox/outbox/internal/sqlstore"
)

// lockPatience is how long a transaction waits for the write lock, unless its context ends sooner.
const lockPatience = 30 * time.Second

// Transact has no use for an idle limit: nothing can take a lock from a frozen process.
func (engine) Transact(ctx context.Context, c sqlstore.Conn, _ time.Duration, body func() error) error {
	if err := beginWriting(ctx, c); err != nil {
		return err
	}
	return endAfter(ctx, c, body)
}

func (engine) InSnapshot(ctx context.Context, c sqlstore.Conn, body func() error) error {
	if err := c.Exec(ctx, "BEGIN"); err != nil {
		return err
	}
	return endAfter(ctx, c, body)
}

// beginWriting takes the write lock. It does its own waiting, because SQLite's cannot be cancelled, and tries so
// seldom, every 100 ms in the end, that a relay would lose its lease among busy writers.
func beginWriting(ctx context.Context, c sqlstore.Conn) error {
	busyTimeout, err := sqlstore.Value[int](ctx, c, "PRAGMA busy_timeout")
	if err != nil {
		return err
	}
	setBusyTimeout := func(milliseconds int) error {
		return c.Exec(context.WithoutCancel(ctx), fmt.Sprint("PRAGMA busy_timeout = ", milliseconds))
	}
	if err := setBusyTimeout(0); err != nil {
		return err
	}
	err = whileBusy(ctx, func() error { return c.Exec(ctx, "BEGIN IMMEDIATE") })
	if restoreErr := setBusyTimeout(busyTimeout); restoreErr != nil {
		c.Discard()
		return restoreErr
	}
	return err
}

// whileBusy repeats a try for as long as another connection's lock is in its way.
func whileBusy(ctx context.Context, try func() error) error {
	var lastBusy error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := try()
		if err != nil && (engine{}).Classify(err) != sqlstore.Busy {
			return struct{}{}, backoff.Permanent(err)
		}
		lastBusy = err
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Millisecond)), backoff.WithMaxElapsedTime(lockPatience))
	if err != nil && lastBusy != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), lastBusy)
	}
	return err
}

// endAfter calls body in a transaction that has begun, and commits or rolls back.
func endAfter(ctx context.Context, c sqlstore.Conn, body func() error) error {
	err := body()
	if err == nil {
		err = c.Exec(ctx, "COMMIT")
	}
	if err == nil {
		return nil
	}
	// After some failures SQLite has rolled back by itself.
	failed := c.Exec(context.WithoutCancel(ctx), "ROLLBACK")
	if failed != nil && !strings.Contains(failed.Error(), "no transaction is active") {
		c.Discard()
	}
	return err
}

// IsInTransaction tries to begin one. If that works, the caller's rollback ends it.
func (engine) IsInTransaction(ctx context.Context, c sqlstore.Conn) (bool, error) {
	err := c.Exec(ctx, "BEGIN")
	if err != nil && strings.Contains(err.Error(), "cannot start a transaction within a transaction") {
		return true, nil
	}
	return false, err
}
