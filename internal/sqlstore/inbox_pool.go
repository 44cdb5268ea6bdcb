package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"log/slog"

	"github.com/outbox/outbox/internal/driver"
)

// HandlerPool describes db, the pool that a consumer's handlers use, or the driver's own pool if db is nil.
func (d *Driver) HandlerPool(db *sql.DB) driver.HandlerPool { return handlerPool{d, cmp.Or(db, d.db)} }

type handlerPool struct {
	driver *Driver
	db     *sql.DB
}

// Follow makes handlers take turns in a database with one writer. A turn ends with its context, as the transaction does,
// so a handler that never returns does not keep it.
func (p handlerPool) Follow(ctx context.Context, transact func(context.Context) error) error {
	endTurn, err := p.driver.awaitWriteTurn(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	defer context.AfterFunc(ctx, endTurn)()
	return transact(ctx)
}

// Explain adds nothing. The first statement of a handler's transaction is the driver's, which explains its own errors.
func (handlerPool) Explain(err error) error { return err }

func (p handlerPool) Advise(ctx context.Context, logger *slog.Logger) { p.driver.advise(ctx, logger) }

func (p handlerPool) Size() int {
	if p.driver.Dialect().HasOneWriter {
		return 0
	}
	return p.db.Stats().MaxOpenConnections
}

func (p handlerPool) IsAnswer(err error) bool {
	return err == nil || p.driver.engine.Classify(err) != NoAnswer
}

func (handlerPool) IsConnected(ctx context.Context, tx driver.Tx) bool {
	_, err := tx.ExecContext(ctx, "SELECT 1")
	return err == nil
}
