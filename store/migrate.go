package store

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// SchemaVersion is the number of the last migration in this release. It rises with
// later ones, and has nothing to do with a payload's [outbox.Event.SchemaVersion].
const SchemaVersion = 2

//go:embed migrations/*.sql
var migrationFiles embed.FS

// MigrationSQL returns the SQL that takes the tables from one version to
// [SchemaVersion], for tools such as goose, Atlas and Flyway. Version 0 is a
// database without them. Run it in a transaction; it records the version itself.
func MigrationSQL(config Config, fromVersion int) (string, error) {
	config, err := config.resolve()
	if err != nil {
		return "", err
	}
	return migrationSQL(config, fromVersion, fromVersion == 0)
}

func migrationSQL(config Config, fromVersion int, createSchema bool) (string, error) {
	if fromVersion < 0 || fromVersion > SchemaVersion {
		return "", fmt.Errorf("outbox: there is no schema version %d; use 0 to %d", fromVersion, SchemaVersion)
	}
	files, err := fs.Glob(migrationFiles, "migrations/*.sql")
	if err != nil {
		return "", err
	}
	var script strings.Builder
	if createSchema && config.Schema != "" {
		fmt.Fprintf(&script, "CREATE SCHEMA IF NOT EXISTS %s;\n\n", pgx.Identifier{config.Schema}.Sanitize())
	}
	for version := fromVersion + 1; version <= SchemaVersion; version++ {
		body, err := migrationFiles.ReadFile(files[version-1])
		if err != nil {
			return "", err
		}
		script.WriteString(newNames(config).apply(fmt.Sprintf("-- outbox schema version %d\n\n%s", version, body)))
	}
	return script.String(), nil
}

// Migrate creates or upgrades the tables in one transaction. Every replica may call
// it at start-up: one does the work while the others wait. If there is nothing to
// do, it takes no lock and needs no DDL rights. It also creates the publication for
// package wal, if the role owns the tables and has CREATE on the database.
//
// It changes nothing if it returns [outbox.ErrSchemaTooNew] or [outbox.ErrSchemaConflict].
func (s *Store) Migrate(ctx context.Context) error {
	if err := s.CheckSchema(ctx); err == nil {
		return s.transact(ctx, sqlOf("SELECT public.outbox_create_publication("+eventsOID+")"))
	} else if !errors.Is(err, outbox.ErrSchemaMissing) {
		return err
	}
	return s.withConn(ctx, func(conn *pgx.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(pgx.Tx) error {
			if err := s.send(ctx, conn, migrationLock); err != nil {
				return err
			}
			found, err := s.inspect(ctx, conn)
			if err != nil || found.version == SchemaVersion {
				return err
			}
			script, err := migrationSQL(s.config, found.version, !found.schemaExists)
			if err != nil {
				return err
			}
			if err := conn.PgConn().Exec(ctx, script).Close(); err != nil {
				return fmt.Errorf("outbox: migrate from version %d to %d: %w", found.version, SchemaVersion, err)
			}
			return nil
		})
	})
}

// migrationLock is one for all outboxes, since two of them may need the same new schema.
var migrationLock = sqlOf("SELECT pg_advisory_xact_lock(1868724346, 0)")

// CheckSchema returns nil if the tables are at [SchemaVersion], or at a later version
// that still suits this release, as during a rolling upgrade. Otherwise its error
// matches [outbox.ErrSchemaMissing], [outbox.ErrSchemaTooNew] or
// [outbox.ErrSchemaConflict], unless the database could not be asked.
func (s *Store) CheckSchema(ctx context.Context) error {
	return s.withPrimary(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		found, err := s.inspect(ctx, conn)
		if err != nil {
			return err
		}
		return s.checkVersion(found)
	})
}

func (s *Store) checkVersion(found installation) error {
	switch found.version {
	case SchemaVersion:
		return nil
	case 0:
		if len(found.elsewhere) > 0 {
			// Migrating would make a second, empty outbox beside the one that has the events.
			return fmt.Errorf("%w: this connection finds no table %s, but there is one in the schema %s; "+
				"name that with --schema or Config.Schema, or put it in the search_path, and grant USAGE on it. "+
				"For a separate outbox, %s", outbox.ErrSchemaMissing, s.eventsTable(), summarize(found.elsewhere), migrateCure)
		}
		return fmt.Errorf("%w: there is no table %s; check the table prefix, or %s", outbox.ErrSchemaMissing, s.eventsTable(), migrateCure)
	}
	return fmt.Errorf("%w: it is at version %d and this release needs %d; %s", outbox.ErrSchemaMissing, found.version, SchemaVersion, migrateCure)
}

// relation is one of our tables or views, with a column that tells it from a stranger's.
type relation struct{ name, column string }

var relations = []relation{
	{"public.outbox_schema", "outbox_version"},
	{"public.outbox_events", "replay_of"},
	{"public.outbox_history", "payload_binary"},
	{"public.outbox_holds", "due_at"},
	{"public.outbox_relays", "token"},
	{"public.outbox_leases", "relay"},
	{"public.outbox_inbox", "received_at"},
	{"public.outbox_parked", "holds_key"},
	{"public.outbox_log", "payload_binary"},
}

type installation struct {
	// version is SchemaVersion for a later one that this release can use.
	version      int
	schemaExists bool
	// elsewhere lists the schemas that have an outbox with this prefix.
	elsewhere []string
}

func (s *Store) inspect(ctx context.Context, conn *pgx.Conn) (installation, error) {
	s.encodings.Store(new(encodingsOf(conn)))
	var wanted, columns []string
	for _, relation := range relations {
		wanted, columns = append(wanted, s.names.apply(relation.name)), append(columns, relation.column)
	}
	var found installation
	var ours, foreign []string
	var compatibleFrom int
	// This reads the catalog in one snapshot, so that a migration committing meanwhile
	// is seen whole or not at all. Name look-ups such as to_regclass would not.
	err := s.send(ctx, conn, sqlOf(`
		SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
		       array_agg(w.name ORDER BY w.place) FILTER (WHERE a.attname IS NOT NULL),
		       array_agg(w.name ORDER BY w.place) FILTER (WHERE a.attname IS NULL)
		FROM unnest($2::text[], $3::text[]) WITH ORDINALITY w(name, marker, place)
		JOIN pg_class c ON c.relname = substring(w.name FROM '[^.]+$')::name
		JOIN pg_namespace n ON n.oid = c.relnamespace
		     AND CASE WHEN $1 = '' THEN pg_table_is_visible(c.oid) ELSE n.nspname = $1 END
		LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = w.marker`,
		s.config.Schema, wanted, columns).into(&found.schemaExists, &ours, &foreign),
		sqlOf(`SELECT ARRAY(
			SELECT quote_ident(nspname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
			WHERE relname = 'outbox_schema' AND attname = 'outbox_version' ORDER BY 1)`).into(&found.elsewhere))
	if err != nil {
		return found, err
	}
	if !slices.Contains(ours, wanted[0]) {
		if foreign = append(foreign, ours...); len(foreign) == 0 {
			return found, nil
		}
	} else if err := s.send(ctx, conn, sqlOf("SELECT outbox_version, compatible_from FROM public.outbox_schema").into(&found.version, &compatibleFrom)); err != nil {
		return found, err
	}
	switch {
	case compatibleFrom > SchemaVersion:
		return found, fmt.Errorf("%w: it is at version %d and this release knows only %d; upgrade this program", outbox.ErrSchemaTooNew, found.version, SchemaVersion)
	case len(foreign) > 0:
		return found, fmt.Errorf("%w: %s was not made by this outbox; %s", outbox.ErrSchemaConflict, foreign[0], conflictCure)
	}
	for _, name := range wanted {
		if !slices.Contains(ours, name) {
			return found, fmt.Errorf("%w: %s has been dropped or renamed; restore it, or drop the other outbox tables, views and functions and migrate again", outbox.ErrSchemaMissing, name)
		}
	}
	found.version = min(found.version, SchemaVersion)
	return found, nil
}
