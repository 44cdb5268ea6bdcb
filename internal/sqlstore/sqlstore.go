// Package sqlstore is the part of a driver that MySQL and SQLite share. It works on a database/sql pool, and imports no
// database's client. Package driver has the contract that it fulfils, and defines the terms. What differs
// between the two databases comes from an [Engine], which packages mysql and sqlite provide.
//
// A file that serves one kind of caller has that at the start of its name: writer, relay, operator or inbox.
//
// The SQL is written for the table prefix "outbox_", and an outbox's own names are put in as it is sent. Payloads, headers
// and error texts travel as arguments. Numbers, times and names are written into the SQL, the names in hexadecimal, because
// MySQL's Go client takes two round trips for a statement with arguments. Times are in UTC, and are read and written as text.
//
// On MySQL, a statement that locks rows can wait for an unrelated open writer, if the server chooses to scan the table.
// So most changes have three steps: list the rows without locking, lock those that are free, and change just those.
package sqlstore

import (
	"database/sql"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/outbox/outbox/internal/driver"
)

// Driver is one outbox in a database. Its exported methods are described in package driver. To be a
// [driver.Driver] it lacks Migrate and Diagnose, which each database's package adds.
type Driver struct {
	db         *sql.DB
	engine     Engine
	syntax     Syntax
	config     driver.Config
	migrations Migrations
	names      *strings.Replacer
	// writeTurn queues this driver's transactions, in a database with one writer at a time. Otherwise it is nil.
	writeTurn *semaphore.Weighted
	wakeUps   wakeUps
	// hasAdvised is set once the engine's cautions have been logged.
	hasAdvised atomic.Bool
}

// New returns a driver on the application's pool. It does not touch the database. The qualifier
// goes before each table's name. It is a quoted schema and a dot, or empty.
func New(db *sql.DB, engine Engine, config driver.Config, migrations Migrations, qualifier string) *Driver {
	d := &Driver{
		db: db, engine: engine, syntax: engine.Syntax(), config: config, migrations: migrations,
		names: Names(qualifier + config.TablePrefix),
	}
	if d.Dialect().HasOneWriter {
		d.writeTurn = semaphore.NewWeighted(1)
	}
	return d
}

// Names returns what puts another prefix in the place of "outbox_".
func Names(prefix string) *strings.Replacer {
	const versionColumn = "outbox_version" // It is never renamed, since it identifies an outbox's schema view.
	return strings.NewReplacer(versionColumn, versionColumn, "outbox_", prefix)
}

// Dialect implements [driver.Writer].
func (d *Driver) Dialect() driver.Dialect { return d.engine.Dialect() }

// table is a table whose rows an integer identifies.
type table struct{ name, key string }

var (
	eventsTable    = table{"outbox_events", "sequence"}
	scheduledTable = table{"outbox_scheduled", "number"}
	historyTable   = table{"outbox_history", "number"}
	parkedTable    = table{"outbox_parked", "sequence"}
)
