// Package mysql keeps an outbox in MySQL 8.0.16 or MariaDB 10.6, or later.
//
//	db, err := sql.Open("mysql", "app:secret@tcp(localhost)/shop") // Import github.com/go-sql-driver/mysql.
//	events, err := mysql.New(db, store.Config{})
//
// Enqueue with [store.Store.EnqueueSQL]. Forwarders, inboxes and the doctor take the store as they take any other.
// With GORM, package ormadapter makes the store.
package mysql

import (
	"database/sql"
	"embed"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/mysql"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/store"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

var migrations = sqlstore.Migrations{Files: migrationFiles, Latest: store.SchemaVersion}

// New returns a store on a pool of go-sql-driver/mysql. It does not touch the database. [store.Config.Schema]
// names another database on the same server. By default the tables are in the one that the DSN names.
func New(db *sql.DB, config store.Config) (*store.Store, error) {
	return store.OnDriver(db, config, func(config driver.Config) (driver.Driver, error) {
		return mysql.New(db, config, migrations), nil
	})
}

// MigrationSQL is [store.MigrationSQL] for MySQL and MariaDB. Each of the script's statements commits by itself.
// The last creates a trigger, and may be left out if the account cannot run it.
func MigrationSQL(config store.Config, fromVersion int) (string, error) {
	names, err := driver.ResolveNames(config.Schema, config.TablePrefix)
	if err != nil {
		return "", err
	}
	return mysql.MigrationSQL(names, migrations, fromVersion)
}

// GrantSQL is [store.GrantSQL] for MySQL and MariaDB. The account is written as name@host, or as a name for name@%.
func GrantSQL(config store.Config, duty store.Duty, account string) (string, error) {
	names, err := driver.ResolveNames(config.Schema, config.TablePrefix)
	if err != nil {
		return "", err
	}
	return mysql.GrantSQL(names, string(duty), account)
}
