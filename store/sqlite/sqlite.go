// Package sqlite keeps an outbox in SQLite 3.38 or later, through any of its database/sql drivers.
//
//	db, err := sql.Open("sqlite3", "shop.db?_txlock=immediate&_synchronous=FULL") // Import github.com/mattn/go-sqlite3.
//	events, err := sqlite.New(db, store.Config{})
//
// Enqueue with [store.Store.EnqueueSQL]. Forwarders, inboxes and the doctor take the store as they take any other.
// With GORM, package ormadapter makes the store.
//
// SQLite has one writer at a time. While a transaction is open, a handler's included, relays and other writers wait for it.
package sqlite

import (
	"cmp"
	"database/sql"
	"embed"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlite"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/store"
)

//go:embed migrations/*.sql
var migrationFiles embed.FS

var migrations = sqlstore.Migrations{Files: migrationFiles, Latest: store.SchemaVersion}

// New returns a store on a pool. It does not touch the database. [store.Store.Migrate] puts the file in WAL mode.
//
// Give the pool a busy timeout and _txlock=immediate, or the application's transactions fail when
// they meet the relay's. For a database in memory, call db.SetMaxOpenConns(1) instead.
func New(db *sql.DB, config store.Config) (*store.Store, error) {
	return store.OnDriver(db, config, func(config driver.Config) (driver.Driver, error) {
		return sqlite.New(db, config, migrations)
	})
}

// MigrationSQL is [store.MigrationSQL] for SQLite. Run PRAGMA journal_mode = WAL too, outside the transaction.
func MigrationSQL(config store.Config, fromVersion int) (string, error) {
	names, err := driver.ResolveNames(config.Schema, config.TablePrefix)
	if err := cmp.Or(err, sqlite.CheckConfig(names)); err != nil {
		return "", err
	}
	return migrations.SQL(names.TablePrefix, fromVersion)
}
