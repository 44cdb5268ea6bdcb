// Package mysql is the driver for MySQL 8.0.16 and MariaDB 10.6, or later. Most of it is package sqlstore, which it
// shares with SQLite. This package has what is particular to the two servers, and imports no client for them.
package mysql

import (
	"database/sql"
	"strings"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// Driver is one outbox in a MySQL or MariaDB database. Its exported methods are described in package driver.
type Driver struct {
	*sqlstore.Driver
	engine     engine
	migrations sqlstore.Migrations
}

var _ driver.Driver = (*Driver)(nil)

// New returns a driver on the application's pool. It does not touch the database.
func New(db *sql.DB, config driver.Config, migrations sqlstore.Migrations) *Driver {
	e := engine{config}
	return &Driver{Driver: sqlstore.New(db, e, config, migrations, qualifier(config)), engine: e, migrations: migrations}
}

// qualifier returns what goes before a table's name. What PostgreSQL calls a schema, MySQL calls a database.
func qualifier(config driver.Config) string {
	if config.Schema == "" {
		return ""
	}
	return quoteName(config.Schema) + "."
}

func quoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
