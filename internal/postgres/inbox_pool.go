package postgres

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
)

// HandlerPool wraps db, the pool that a consumer's handlers use, or the driver's own pool if db is nil. The
// wrapper shares the driver's knowledge of which server is the primary, so that both pools follow a failover.
func (d *Driver) HandlerPool(db *sql.DB) driver.HandlerPool {
	if db == nil {
		return handlerPool{d.pool}
	}
	return handlerPool{primary.OnSQL(db).Beside(d.pool)}
}

// PgxHandlerPool is [Driver.HandlerPool] for handlers that take a pgx transaction.
func (d *Driver) PgxHandlerPool(pool *pgxpool.Pool) PgxHandlerPool {
	return PgxHandlerPool{handlerPool{primary.OnPgx(pool).Beside(d.pool)}}
}

// PgxHandlerPool is a [driver.HandlerPool] that also runs the handlers' transactions.
type PgxHandlerPool struct{ handlerPool }

// Transact calls body in a new transaction, which it passes both as a pgx.Tx and as a driver.Tx, and commits if body returns nil.
func (p PgxHandlerPool) Transact(ctx context.Context, body func(pgx.Tx, driver.Tx) error) error {
	return p.Use(primary.MayHang(ctx), func(conn *pgx.Conn) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return body(tx, PgxTx(tx)) })
	})
}

type handlerPool struct{ *primary.Pool }

func (p handlerPool) Follow(ctx context.Context, transact func(context.Context) error) error {
	return p.Pool.Follow(ctx, func(ctx context.Context) error { return primary.Explain(transact(ctx)) })
}

func (p handlerPool) Explain(err error) error {
	err = primary.Explain(err)
	p.DropIfReadOnly(err)
	return err
}

// IsAnswer reports whether a result came from the server over a connection that still works. It goes by an
// error's severity. After an ERROR the connection goes on, and after a FATAL the server closes it.
func (handlerPool) IsAnswer(err error) bool {
	refusal, fromServer := errors.AsType[*pgconn.PgError](err)
	return err == nil || errors.Is(err, pgx.ErrTxCommitRollback) || fromServer && refusal.SeverityUnlocalized == "ERROR"
}

// IsConnected tests the transaction's connection with a statement. In an aborted transaction the
// server refuses the statement, which also shows that the connection works.
func (p handlerPool) IsConnected(ctx context.Context, tx driver.Tx) bool {
	_, err := tx.ExecContext(ctx, "SELECT 1")
	return p.IsAnswer(err)
}
