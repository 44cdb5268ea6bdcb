package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// Migrations are the scripts that build the tables. They come from package store, in whose
// folder users' migration tools find them.
type Migrations struct {
	// Files has the script of each version in the folder "migrations", with names that sort by version.
	Files fs.FS
	// Latest is the version that this release needs.
	Latest int
}

// SQL returns the script that takes the tables from a version to the latest. Version 0 has no tables.
func (m Migrations) SQL(tables Tables, fromVersion int, createSchema bool) (string, error) {
	if fromVersion < 0 || fromVersion > m.Latest {
		return "", fmt.Errorf("outbox: there is no schema version %d; use 0 to %d", fromVersion, m.Latest)
	}
	files, err := fs.Glob(m.Files, "migrations/*.sql")
	if err != nil {
		return "", err
	}
	var script strings.Builder
	if createSchema && tables.Schema != "" {
		fmt.Fprintf(&script, "CREATE SCHEMA IF NOT EXISTS %s;\n\n", quoteName(tables.Schema))
	}
	for version := fromVersion + 1; version <= m.Latest; version++ {
		body, err := fs.ReadFile(m.Files, files[version-1])
		if err != nil {
			return "", err
		}
		script.WriteString(newNames(tables).apply(fmt.Sprintf("-- outbox schema version %d\n\n%s", version, body)))
	}
	return script.String(), nil
}

// migrationLock makes migrations take turns. All outboxes in a database share it, since two of them may
// need to create the same schema.
var migrationLock = sqlOf("SELECT pg_advisory_xact_lock(1868724346, 0)")

// Migrate runs the missing migrations in one transaction. If there are none it takes no lock, and
// only creates the publication for reading the WAL, if that is missing and the role may create it.
func (d *Driver) Migrate(ctx context.Context) error {
	if err := d.CheckSchema(ctx); err == nil {
		return d.transact(ctx, sqlOf("SELECT public.outbox_create_publication("+eventsOID+")"))
	} else if !errors.Is(err, outbox.ErrSchemaMissing) {
		return err
	}
	return d.pool.Use(ctx, func(conn *pgx.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(pgx.Tx) error {
			return d.migrateInTransaction(ctx, conn)
		})
	})
}

func (d *Driver) migrateInTransaction(ctx context.Context, conn *pgx.Conn) error {
	if err := d.send(ctx, conn, migrationLock); err != nil {
		return err
	}
	// Another process may have migrated while this one waited for the lock.
	found, err := d.inspect(ctx, conn)
	if err != nil || found.isCurrent {
		return err
	}
	migrations := d.config.Migrations
	script, err := migrations.SQL(d.config.Tables, found.version, !found.schemaExists)
	if err != nil {
		return err
	}
	err = conn.PgConn().Exec(ctx, script).Close()
	if sqlState(err) == pgerrcode.LockNotAvailable {
		err = fmt.Errorf("a transaction, such as a handler's, keeps a table in use; let it end, and migrate again: %w", err)
	}
	if err != nil {
		return fmt.Errorf("outbox: migrate from version %d to %d: %w", found.version, migrations.Latest, err)
	}
	return nil
}
