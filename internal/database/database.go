// Package database is the one place that turns a user's URL into a database, which is always PostgreSQL.
// It keeps the command and the conformance suite from knowing which database they work on.
package database

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/postgres/debezium"
	"github.com/outbox/outbox/internal/postgres/pgpool"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/store"
)

// Database is where a URL leads. It holds no connection.
type Database struct{ config *pgxpool.Config }

// Parse reads a URL or another form of connection string, without connecting. Its errors quote no password.
func Parse(url string) (Database, error) {
	config, err := pgpool.Parse(url)
	return Database{config}, err
}

// Sandboxes returns the means to make scratch outboxes in the database.
func (d Database) Sandboxes() sandbox.Provider { return pgsandbox.Provider{Config: d.config} }

// Connect returns a pool once the database has answered, which may take as long as timeout, and longer if the URL
// has several hosts. Its error says what to check, and calls the URL by urlName, such as "--database-url".
func (d Database) Connect(ctx context.Context, timeout time.Duration, urlName string) (Pool, error) {
	pool, err := pgpool.Connect(ctx, d.config.Copy(), timeout, urlName)
	return Pool{pool}, err
}

// Pool is a database's open connections.
type Pool struct{ pool *pgxpool.Pool }

// NewStore returns an outbox on the pool. It does not touch the database, so an error is the config's fault.
func (p Pool) NewStore(config store.Config) (*store.Store, error) { return store.New(p.pool, config) }

// Close waits for the connections that are in use, and closes them all. The pool's stores then stop working.
func (p Pool) Close() { p.pool.Close() }

// SchemaIn returns the schema that a URL names for its tables, as URLs written for the Prisma ORM do with ?schema=. It returns ""
// if the URL names none or is malformed. Connections do not search that schema, so it must be given to a store's config.
func SchemaIn(url string) string { return pgurl.Schema(url) }

// QualifyTable puts the URL's schema, if it names one, before a table's name as written in SQL.
// A name that is empty or already has a schema is returned as it is.
func QualifyTable(url, table string) string { return pgurl.QualifyTable(url, table) }

// DebeziumConnector returns the configuration of Debezium's connector for an outbox, to be printed as JSON.
// It needs no URL, and has placeholders for the database's address and login.
func DebeziumConnector(config store.Config, topicPrefix string) (debezium.Connector, error) {
	return debezium.For(config, topicPrefix)
}
