package postgres

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// Enqueue writes the events with one INSERT, and scheduled ones with another. If either fails,
// PostgreSQL aborts the transaction by itself.
func (d *Driver) Enqueue(ctx context.Context, tx driver.Tx, events []outbox.Event) error {
	statements, err := d.inserts.build(ctx, events, false)
	if err != nil {
		return err
	}
	for _, insert := range statements {
		if _, err := tx.ExecContext(ctx, insert.sql, insert.args...); err != nil {
			return d.explainInsert(err)
		}
	}
	return nil
}

// RequireOpen has nothing to check. PostgreSQL never ends a transaction behind its client's back, and goes on without one.
func (*Driver) RequireOpen(context.Context, driver.Tx) error { return nil }

func (d *Driver) explainInsert(err error) error {
	if sqlState(err) == pgerrcode.UniqueViolation {
		return fmt.Errorf("%w: give each event its own, or leave ID unset: %w", outbox.ErrDuplicateID, err)
	}
	return fmt.Errorf("enqueue: %w", d.explain(err))
}

// PgxTx gives a pgx transaction the form in which a driver takes one.
func PgxTx(tx pgx.Tx) driver.Tx { return pgxTx{tx} }

type pgxTx struct{ tx pgx.Tx }

func (p pgxTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := p.tx.Exec(ctx, query, args...)
	return sqldriver.RowsAffected(tag.RowsAffected()), err
}
