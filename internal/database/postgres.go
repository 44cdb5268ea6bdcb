package database

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/postgres/debezium"
	"github.com/outbox/outbox/internal/postgres/pgpool"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/store"
)

type postgresKind struct{}

func (postgresKind) Name() string { return "postgres" }

func (postgresKind) Parse(url string) (Database, error) {
	config, err := pgpool.Parse(url)
	if errors.As(err, new(urls.SchemeError)) { // Every URL that no other kind recognises comes here.
		err = fmt.Errorf("%w, mysql://, sqlite:PATH", err)
	}
	return postgresDatabase{config}, err
}

func (postgresKind) MigrationSQL(config store.Config, fromVersion int) (string, error) {
	return store.MigrationSQL(config, fromVersion)
}

func (postgresKind) GrantSQL(config store.Config, duty store.Duty, role string) (string, error) {
	return store.GrantSQL(config, duty, role)
}

type postgresDatabase struct{ config *pgxpool.Config }

func (d postgresDatabase) Sandboxes() sandbox.Provider { return pgsandbox.Provider{Config: d.config} }

func (d postgresDatabase) Connect(ctx context.Context, options ConnectOptions) (Pool, error) {
	pool, err := pgpool.Connect(ctx, d.config.Copy(), options.Timeout, options.URLName)
	if err != nil {
		return Pool{}, err
	}
	db := stdlib.OpenDBFromPool(pool)
	return Pool{
		NewStore: func(config store.Config) (*store.Store, error) { return store.New(pool, config) },
		DB:       db,
		Close: func() {
			_ = db.Close() // The handle only borrows the pgx pool's connections.
			pool.Close()
		},
	}, nil
}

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

// RequirePostgreSQL returns an error that names an ability, unless a connection string is empty or meant for PostgreSQL.
func RequirePostgreSQL(url, ability string) error {
	if kind := KindOf(url); kind != (postgresKind{}) {
		return driver.NeedsPostgreSQL(ability, kind.Name())
	}
	return nil
}
