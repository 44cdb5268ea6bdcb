package store

import (
	"context"
	"embed"

	"github.com/outbox/outbox/internal/postgres"
)

// SchemaVersion is the number of the last migration in this release. It rises when a later release
// adds a migration, and has nothing to do with a payload's [outbox.Event.SchemaVersion].
const SchemaVersion = 2

//go:embed migrations/*.sql
var migrationFiles embed.FS

var migrations = postgres.Migrations{Files: migrationFiles, Latest: SchemaVersion}

// MigrationSQL returns the SQL that takes PostgreSQL's tables from one version to
// [SchemaVersion], for tools such as goose, Atlas and Flyway. Version 0 is a
// database without them. Run it in a transaction; it records the version itself.
func MigrationSQL(config Config, fromVersion int) (string, error) {
	config, err := config.resolve()
	if err != nil {
		return "", err
	}
	return migrations.SQL(config.tables(), fromVersion, fromVersion == 0)
}

// Migrate creates or upgrades the tables. Every replica may call it at start-up: one does the work while the
// others wait. If there is nothing to do, it takes no lock and needs no DDL rights.
//
// On PostgreSQL it is one transaction. It also creates the publication that package wal needs to read the write-ahead log, if
// the role owns the tables and has CREATE on the database. On MySQL it is steps that are safe to repeat, and creates a
// trigger if the account may. On SQLite it is one transaction, and puts the file in WAL mode.
//
// It changes nothing if it returns [outbox.ErrSchemaTooNew] or [outbox.ErrSchemaConflict].
func (s *Store) Migrate(ctx context.Context) error { return s.db.Migrate(ctx) }

// CheckSchema returns nil if the tables are at [SchemaVersion], or at a later version
// that still suits this release, as during a rolling upgrade. Otherwise its error
// matches [outbox.ErrSchemaMissing], [outbox.ErrSchemaTooNew] or
// [outbox.ErrSchemaConflict], unless the database could not be asked.
func (s *Store) CheckSchema(ctx context.Context) error { return s.db.CheckSchema(ctx) }
