// Package sqlite is the driver for SQLite 3.38 or later. Most of it is package sqlstore, which it shares with MySQL.
// This package has what is particular to SQLite, and imports no client for it.
//
// SQLite has one writer at a time. So sequences commit in the order in which they are drawn, and no row needs a lock of its own.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// Driver is one outbox in an SQLite database. Its exported methods are described in package driver.
type Driver struct {
	*sqlstore.Driver
	engine engine
}

var _ driver.Driver = (*Driver)(nil)

// New returns a driver on the application's pool. It does not touch the database.
func New(db *sql.DB, config driver.Config, migrations sqlstore.Migrations) (*Driver, error) {
	if err := CheckConfig(config); err != nil {
		return nil, err
	}
	e := engine{db: db}
	return &Driver{Driver: sqlstore.New(db, e, config, migrations, ""), engine: e}, nil
}

// CheckConfig refuses a schema.
func CheckConfig(config driver.Config) error {
	if config.Schema != "" {
		return fmt.Errorf("outbox: SQLite has no schemas; leave the schema out, or set a table prefix: %w", errors.ErrUnsupported)
	}
	return nil
}

// Migrate runs the missing migrations in one transaction. It first puts the file in WAL mode, which
// lasts, so that the relay's reads and the application's writes do not wait for each other.
func (d *Driver) Migrate(ctx context.Context) error {
	var script string
	err := d.Use(ctx, func(c sqlstore.Conn) (err error) {
		return whileBusy(ctx, func() error {
			if script, err = d.MissingMigrations(ctx, c); err != nil {
				return err
			}
			_, err = sqlstore.Value[string](ctx, c, "PRAGMA journal_mode = WAL")
			return err
		})
	})
	if err != nil || script == "" {
		return err
	}
	return d.Transact(ctx, func(c sqlstore.Conn) error {
		// Another process may have migrated while this one waited for the write lock.
		script, err := d.MissingMigrations(ctx, c)
		if err != nil || script == "" {
			return err
		}
		return c.Verbatim().Exec(ctx, script)
	})
}
