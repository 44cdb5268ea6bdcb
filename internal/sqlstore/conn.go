package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"strings"
)

// executor is a *sql.DB, a *sql.Conn or a *sql.Tx.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Conn runs statements on one connection, with an outbox's names put in. It is either a
// connection that the driver has borrowed from the pool, or the application's transaction.
type Conn struct {
	on executor
	// borrowed is set if the driver has borrowed the connection, as Prepare, BeginAndRollBack and Discard need.
	borrowed *sql.Conn
	names    *strings.Replacer
	// finishesStatements keeps the end of a context from interrupting a statement that has begun. SQLite's Go
	// clients may close an interrupted connection, which for a database in memory is the end of its data.
	finishesStatements bool
}

// ConnOn returns a Conn that sends SQL as it is, on a *sql.DB or a *sql.Tx.
func ConnOn(on executor) Conn { return Conn{on: on}.Verbatim() }

// Verbatim returns the connection for SQL in which "outbox_" must not be replaced.
func (c Conn) Verbatim() Conn {
	c.names = strings.NewReplacer()
	return c
}

// Name returns a table's name as this outbox has it, given its name in the SQL.
func (c Conn) Name(table string) string { return c.names.Replace(table) }

func (c Conn) contextFor(ctx context.Context) context.Context {
	if c.finishesStatements && ctx.Err() == nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// Exec runs statements that have no arguments, until one fails.
func (c Conn) Exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := c.Change(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// Change runs a statement, and returns how many rows it inserted or deleted. For an UPDATE the
// number is of no use, since MySQL counts differently under different settings.
func (c Conn) Change(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := c.on.ExecContext(c.contextFor(ctx), c.names.Replace(statement), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Each passes every row of a query's result to a function, which must not use the connection.
func (c Conn) Each(ctx context.Context, query string, row func(*sql.Rows) error) error {
	rows, err := c.on.QueryContext(c.contextFor(ctx), c.names.Replace(query))
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := row(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// One scans the row of a query's result into targets, and reports whether there was one.
func (c Conn) One(ctx context.Context, query string, targets ...any) (found bool, err error) {
	err = c.Each(ctx, query, func(rows *sql.Rows) error {
		found = true
		return rows.Scan(targets...)
	})
	return found, err
}

// Prepare has the database check a statement, in which no name is replaced, without running it.
func (c Conn) Prepare(ctx context.Context, statement string) error {
	prepared, err := c.borrowed.PrepareContext(ctx, statement)
	if err != nil {
		return err
	}
	return prepared.Close()
}

// BeginAndRollBack begins a transaction as the application would, and ends it.
func (c Conn) BeginAndRollBack(ctx context.Context) error {
	tx, err := c.borrowed.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	return tx.Rollback()
}

// Discard closes the connection, so that the pool does not use it again.
func (c Conn) Discard() {
	_ = c.borrowed.Raw(func(any) error { return sqldriver.ErrBadConn }) // Raw returns that same error.
}

// Rows returns a query's result. It scans each row into the pointers that fields gives for a new element.
func Rows[T any](ctx context.Context, c Conn, query string, fields func(*T) []any) (list []T, _ error) {
	err := c.Each(ctx, query, func(rows *sql.Rows) error {
		var element T
		err := rows.Scan(fields(&element)...)
		list = append(list, element)
		return err
	})
	return list, err
}

// Column is [Rows] for a result with one column.
func Column[T any](ctx context.Context, c Conn, query string) ([]T, error) {
	return Rows(ctx, c, query, func(value *T) []any { return []any{value} })
}

// Value is [Column] for a result with one row.
func Value[T any](ctx context.Context, c Conn, query string) (value T, _ error) {
	found, err := c.One(ctx, query, &value)
	if err == nil && !found {
		err = errors.New("outbox: the database answered a query with no row")
	}
	return value, err
}
