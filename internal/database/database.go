// Package database is the one place that turns a user's URL into a database: PostgreSQL, MySQL, MariaDB or SQLite.
// It keeps the command from knowing which it works on. A program that uses it must import a pure-Go driver for SQLite.
package database

import (
	"context"
	"database/sql"
	"time"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/mysql/mysqlpool"
	"github.com/outbox/outbox/internal/sqlite/sqlitepool"
	"github.com/outbox/outbox/store"
)

// Kind is a kind of database.
type Kind interface {
	// Name is GORM's name for it.
	Name() string
	// Parse reads a URL or another form of connection string, without connecting. Its errors quote no password.
	Parse(url string) (Database, error)
	// MigrationSQL and GrantSQL are the functions of those names in package store, for this kind.
	MigrationSQL(config store.Config, fromVersion int) (string, error)
	GrantSQL(config store.Config, duty store.Duty, role string) (string, error)
}

// KindOf returns the kind that a connection string is meant for. It is PostgreSQL unless the string says
// otherwise, since that has the most forms, and takes even an empty one.
func KindOf(url string) Kind {
	switch {
	case sqlitepool.Recognises(url):
		return sqliteKind{}
	case mysqlpool.Recognises(url):
		return mysqlKind{}
	}
	return postgresKind{}
}

// Parse is [Kind.Parse] for the URL's own kind.
func Parse(url string) (Database, error) { return KindOf(url).Parse(url) }

// Database is where a URL leads. It holds no connection.
type Database interface {
	// Connect returns a pool once the database has answered. Its error says what to check.
	Connect(ctx context.Context, options ConnectOptions) (Pool, error)
	// Sandboxes returns the means to make scratch outboxes in the database or, for SQLite, beside its file.
	Sandboxes() sandbox.Provider
}

// ConnectOptions say how to connect.
type ConnectOptions struct {
	// Timeout is how long each host may take to answer.
	Timeout time.Duration
	// URLName is what errors call the URL, such as "--database-url".
	URLName string
	// MayCreate allows an SQLite file that does not exist yet. Otherwise a mistyped path would leave an empty one behind.
	MayCreate bool
}

// Pool is a database's open connections.
type Pool struct {
	// NewStore returns an outbox on the pool. It does not touch the database, so an error is the config's fault.
	NewStore func(store.Config) (*store.Store, error)
	// DB is the same connections, for an ORM.
	DB *sql.DB
	// Close waits for the connections that are in use, and closes them all. The pool's stores then stop working.
	Close func()
}

// poolOn returns the pool of a database that has no client but database/sql.
func poolOn(db *sql.DB, newStore func(*sql.DB, store.Config) (*store.Store, error)) Pool {
	return Pool{
		NewStore: func(config store.Config) (*store.Store, error) { return newStore(db, config) },
		DB:       db,
		Close:    func() { _ = db.Close() }, // Nothing is left to be written.
	}
}
