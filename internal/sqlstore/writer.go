package sqlstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// Neither database keeps an application's transaction atomic by itself. One in which a statement has failed can still commit.
// And after a deadlock on MySQL, or an interrupted statement on SQLite, the database has rolled the transaction back
// while the client goes on, so that each later statement commits at once.
//
// So the driver first checks that the transaction is still open. And after any failure it calls the
// transaction's Rollback method, which makes database/sql refuse all later statements and the commit.

// applicationTx is what the driver needs of an application's transaction. A *sql.Tx is one.
type applicationTx interface {
	executor
	Rollback() error
}

var (
	errLacksMethods = fmt.Errorf("%w: on this database it needs the methods QueryContext and Rollback; pass the *sql.Tx",
		outbox.ErrNotTransaction)
	errEndedByDatabase = fmt.Errorf("%w: the database has ended it, as after a deadlock, a cancelled statement or DDL; "+
		"return every error from a transaction, and run it again from the start", outbox.ErrNotTransaction)
)

// inApplicationTx calls body with the application's transaction, and rolls that back if body fails.
func (d *Driver) inApplicationTx(tx driver.Tx, body func(Conn) error) error {
	full, hasMethods := tx.(applicationTx)
	if !hasMethods {
		return errLacksMethods
	}
	err := body(Conn{on: full, names: d.names})
	if err != nil {
		_ = full.Rollback() // It fails only if the transaction has ended already.
	}
	return d.explain(err)
}

// inOpenTx is [Driver.inApplicationTx] for a transaction in which the application may have run statements already.
func (d *Driver) inOpenTx(ctx context.Context, tx driver.Tx, body func(Conn) error) error {
	return d.inApplicationTx(tx, func(c Conn) error {
		switch isOpen, err := d.engine.IsInTransaction(ctx, c); {
		case err != nil:
			return err
		case !isOpen:
			return errEndedByDatabase
		}
		return body(c)
	})
}

// RequireOpen asks the database.
func (d *Driver) RequireOpen(ctx context.Context, tx driver.Tx) error {
	return d.inOpenTx(ctx, tx, func(Conn) error { return nil })
}

// Abort rolls the whole transaction back, with any savepoints.
func (*Driver) Abort(_ context.Context, tx driver.QueryTx) {
	if full, hasMethods := tx.(applicationTx); hasMethods {
		_ = full.Rollback() // It fails only if the transaction has ended already.
	}
}

// Enqueue inserts the events, in several statements if they are many or large.
func (d *Driver) Enqueue(ctx context.Context, tx driver.Tx, events []outbox.Event) error {
	return d.explainEnqueue(d.inOpenTx(ctx, tx, func(c Conn) error {
		_, err := d.insertEvents(ctx, c, events, false)
		return err
	}))
}

func (d *Driver) explainEnqueue(err error) error {
	switch {
	case err == nil, errors.Is(err, outbox.ErrNotTransaction):
		return err
	case d.engine.Classify(err) == DuplicateKey:
		return fmt.Errorf("%w: give each event its own, or leave ID unset: %w", outbox.ErrDuplicateID, err)
	}
	return fmt.Errorf("enqueue: %w", err)
}

// Cancel deletes the event's row. A relay that is enqueueing the event has that row locked, and deletes it first.
func (d *Driver) Cancel(ctx context.Context, tx driver.Tx, name string) (inTime bool, _ error) {
	err := d.inOpenTx(ctx, tx, func(c Conn) error {
		if err := d.engine.LockNames(ctx, c, []string{name}); err != nil {
			return err
		}
		deletion := "DELETE FROM outbox_scheduled WHERE name = " + d.syntax.Text(name)
		deleted, err := c.Change(ctx, deletion+" AND checked <> "+Placeholder)
		if inTime = deleted > 0; inTime || err != nil {
			return err
		}
		return c.Exec(ctx, deletion)
	})
	if err != nil {
		return false, fmt.Errorf("cancel: %w", err)
	}
	return inTime, nil
}
