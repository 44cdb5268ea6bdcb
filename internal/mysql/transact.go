package mysql

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/sqlstore"
)

// Transactions begin and end with statements, and not through database/sql, because the Go client's
// Commit takes no context and would wait for ever on a network that has stalled.

// Transact uses READ COMMITTED, under which a locking statement leaves the gaps between rows free for writers.
// The server closes a connection that stays silent for wait_timeout, which is what frees a frozen process's locks.
func (engine) Transact(ctx context.Context, c sqlstore.Conn, idleLimit time.Duration, body func() error) error {
	return withSetting(ctx, c, "wait_timeout", max(int(idleLimit.Seconds()), 1), func() error {
		return inTransaction(ctx, c, "READ COMMITTED", body)
	})
}

func (engine) InSnapshot(ctx context.Context, c sqlstore.Conn, body func() error) error {
	return inTransaction(ctx, c, "REPEATABLE READ, READ ONLY", body)
}

func inTransaction(ctx context.Context, c sqlstore.Conn, characteristics string, body func() error) error {
	if err := c.Exec(ctx, "SET TRANSACTION ISOLATION LEVEL "+characteristics, "START TRANSACTION"); err != nil {
		c.Discard()
		return err
	}
	err := body()
	if err == nil {
		err = c.Exec(ctx, "COMMIT")
	}
	if err != nil {
		tidy(ctx, c, "ROLLBACK")
	}
	return err
}

// withSetting changes a session variable while it calls during. The connection is the application's, and goes back as it came.
func withSetting(ctx context.Context, c sqlstore.Conn, variable string, value int, during func() error) error {
	c = c.Verbatim()
	if err := c.Exec(ctx, fmt.Sprintf("SET @outbox_%s = @@session.%[1]s, SESSION %[1]s = %d", variable, value)); err != nil {
		return err
	}
	defer tidy(ctx, c, fmt.Sprintf("SET SESSION %s = @outbox_%[1]s", variable))
	return during()
}

// tidy runs a statement that restores a connection, or else closes the connection, which has the same effect.
func tidy(ctx context.Context, c sqlstore.Conn, statement string) {
	if c.Exec(ctx, statement) != nil {
		c.Discard()
	}
}

// IsInTransaction relies on a savepoint being forgotten at once outside a transaction. MySQL has no variable that tells.
func (engine) IsInTransaction(ctx context.Context, c sqlstore.Conn) (bool, error) {
	err := c.Verbatim().Exec(ctx, "SAVEPOINT outbox_probe", "RELEASE SAVEPOINT outbox_probe")
	if ErrorNumber(err) == errNoSuchSavepoint {
		return false, nil
	}
	return err == nil, err
}
