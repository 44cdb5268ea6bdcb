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

// HandlerPool shares what the driver knows of the primary with the pool that a consumer's handlers use.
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

// Transact calls body in a new transaction, which it passes in both forms, and commits if body returns nil.
func (p PgxHandlerPool) Transact(ctx context.Context, body func(pgx.Tx, driver.Tx) error) error {
	return p.Use(ctx, func(conn *pgx.Conn) error {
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

// IsAnswer goes by the severity. After an ERROR the connection goes on, and after a FATAL the server closes it.
func (handlerPool) IsAnswer(err error) bool {
	refusal, fromServer := errors.AsType[*pgconn.PgError](err)
	return err == nil || errors.Is(err, pgx.ErrTxCommitRollback) || fromServer && refusal.SeverityUnlocalized == "ERROR"
}

// IsConnected sends a statement. In an aborted transaction the server refuses it, which is an answer too.
func (p handlerPool) IsConnected(ctx context.Context, tx driver.Tx) bool {
	_, err := tx.ExecContext(ctx, "SELECT 1")
	return p.IsAnswer(err)
}
