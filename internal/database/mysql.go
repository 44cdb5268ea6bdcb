package database

import (
	"context"

	client "github.com/go-sql-driver/mysql"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/mysql/mysqlpool"
	"github.com/outbox/outbox/internal/mysql/mysqlsandbox"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/mysql"
)

// mysqlKind is MariaDB's too.
type mysqlKind struct{}

func (mysqlKind) Name() string { return "mysql" }

func (mysqlKind) Parse(url string) (Database, error) {
	config, err := mysqlpool.Parse(url)
	return mysqlDatabase{config}, err
}

func (mysqlKind) MigrationSQL(config store.Config, fromVersion int) (string, error) {
	return mysql.MigrationSQL(config, fromVersion)
}

func (mysqlKind) GrantSQL(config store.Config, duty store.Duty, role string) (string, error) {
	return mysql.GrantSQL(config, duty, role)
}

type mysqlDatabase struct{ config *client.Config }

func (d mysqlDatabase) Sandboxes() sandbox.Provider { return mysqlsandbox.Provider{Config: d.config} }

func (d mysqlDatabase) Connect(ctx context.Context, options ConnectOptions) (Pool, error) {
	db, err := mysqlpool.Connect(ctx, d.config, options.Timeout, options.URLName)
	return poolOn(db, mysql.New), err
}
