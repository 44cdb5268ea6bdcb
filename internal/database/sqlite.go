package database

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/sqlite/sqlitepool"
	"github.com/outbox/outbox/internal/sqlite/sqlitesandbox"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/sqlite"
)

type sqliteKind struct{}

func (sqliteKind) Name() string { return "sqlite" }

func (sqliteKind) Parse(url string) (Database, error) {
	path, err := sqlitepool.Parse(url)
	return sqliteDatabase{path}, err
}

func (sqliteKind) MigrationSQL(config store.Config, fromVersion int) (string, error) {
	return sqlite.MigrationSQL(config, fromVersion)
}

func (sqliteKind) GrantSQL(store.Config, store.Duty, string) (string, error) {
	return "", errors.New("SQLite has no grants; a process needs to write to the file and its folder")
}

type sqliteDatabase struct{ path string }

func (d sqliteDatabase) Sandboxes() sandbox.Provider {
	return &sqlitesandbox.Provider{DriverName: sqlitepool.PureGoDriver, Folder: filepath.Dir(d.path)}
}

func (d sqliteDatabase) Connect(ctx context.Context, options ConnectOptions) (Pool, error) {
	db, err := sqlitepool.Connect(ctx, d.path, options.MayCreate, options.URLName)
	return poolOn(db, sqlite.New), err
}
