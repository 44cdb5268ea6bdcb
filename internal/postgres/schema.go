package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/examine"
)

// CheckSchema reads the catalog, and the version that the last migration recorded.
func (d *Driver) CheckSchema(ctx context.Context) error {
	return d.withPrimary(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		found, err := d.inspect(ctx, conn)
		if err != nil {
			return err
		}
		return d.requireCurrent(found)
	})
}

func (d *Driver) requireCurrent(found installation) error {
	switch {
	case found.isCurrent:
		return nil
	case found.version != 0:
		return fmt.Errorf("%w: it is at version %d and this release needs %d; %s",
			outbox.ErrSchemaMissing, found.version, d.config.Migrations.Latest, migrateCure)
	case len(found.elsewhere) > 0 && !d.isTenant:
		// Migrating would make a second, empty outbox beside the one that has the events.
		return fmt.Errorf("%w: this connection finds no table %s, but there is one in the schema %s; "+
			"name that with --schema or Config.Schema, or put it in the search_path, and grant USAGE on it. "+
			"For many tenants, use --schemas. For a separate outbox, %s",
			outbox.ErrSchemaMissing, d.names.of(eventsTable), examine.Summarize(found.elsewhere), migrateCure)
	}
	return fmt.Errorf("%w: there is no table %s; check the table prefix, or %s",
		outbox.ErrSchemaMissing, d.names.of(eventsTable), migrateCure)
}

// relations lists the outbox's tables and views, with the schema view, which gives the version, first.
// Each has a marker: a column that somebody else's table of the same name is unlikely to have.
var relations = []struct {
	name   table
	marker string
	// since is the version that added it.
	since int
}{
	{"public.outbox_schema", "outbox_version", 1},
	{eventsTable, "replay_of", 1},
	{historyTable, "payload_binary", 1},
	{holdsTable, "due_at", 1},
	{"public.outbox_relays", "token", 1},
	{"public.outbox_leases", "relay", 1},
	{inboxTable, "received_at", 1},
	{parkedTable, "holds_key", 1},
	{"public.outbox_log", "payload_binary", 1},
	{"public.outbox_subscriptions", "park_id", 2},
	{"public.outbox_in_hand", "suspicion", 2},
	{scheduledTable, "checked_size", 2},
	{"public.outbox_watchers", "token", 2},
}

// installation is what a database has of an outbox.
type installation struct {
	// version is 0 if there are no tables.
	version int
	// isCurrent is true at this release's version, and at a later one that it can still use.
	isCurrent    bool
	schemaExists bool
	// elsewhere lists the schemas that have an outbox with this table prefix. It is set only if version is 0.
	elsewhere []string
}

// relationsSQL says whether the schema $1 exists, which of the relations $2 exist with their marker $3,
// and which exist without it. It reads the catalog in one snapshot, so that a migration which commits
// meanwhile is seen whole or not at all. Name look-ups such as to_regclass would not.
const relationsSQL = `
	SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1::text),
	       array_agg(w.name ORDER BY w.place) FILTER (WHERE a.attname IS NOT NULL),
	       array_agg(w.name ORDER BY w.place) FILTER (WHERE a.attname IS NULL)
	FROM unnest($2::text[], $3::text[]) WITH ORDINALITY w(name, marker, place)
	JOIN pg_class c ON c.relname = substring(w.name FROM '[^.]+$')::name
	     AND CASE WHEN $1 = '' THEN pg_table_is_visible(c.oid)
	              ELSE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1) END
	LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = w.marker`

const schemasWithOutboxSQL = `
	SELECT ARRAY(
		SELECT quote_ident(nspname)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
		WHERE relname = 'outbox_schema' AND attname = 'outbox_version' ORDER BY 1)`

// inspect reads what the database has of the outbox. It returns an error for a state that no migration can mend: a
// schema that is too new, a name that somebody else's table has taken, or a table that has been dropped.
func (d *Driver) inspect(ctx context.Context, conn *pgx.Conn) (installation, error) {
	d.encodings.Store(new(encodingsOf(conn)))
	var wanted, markers []string
	for _, relation := range relations {
		wanted = append(wanted, d.names.of(relation.name))
		markers = append(markers, relation.marker)
	}
	var found installation
	var ours, foreign []string
	err := d.send(ctx, conn,
		sqlOf(relationsSQL, d.config.Tables.Schema, wanted, markers).into(&found.schemaExists, &ours, &foreign))
	if err != nil {
		return found, err
	}

	var compatibleFrom int
	if hasSchemaView := slices.Contains(ours, wanted[0]); hasSchemaView {
		reads := []statement{
			sqlOf("SELECT outbox_version, compatible_from FROM public.outbox_schema").into(&found.version, &compatibleFrom),
		}
		if d.relaySlots != nil { // A migration locks the view. The setting lasts until the end of the round trip.
			reads = slices.Insert(reads, 0, sqlOf("SELECT set_config('lock_timeout', '100ms', true)"))
		}
		if err := d.send(ctx, conn, reads...); err != nil {
			return found, err
		}
	} else {
		// No migration has run here, so a table is not ours even if it has the marker.
		foreign = append(foreign, ours...)
		if len(foreign) == 0 {
			err := d.send(ctx, conn, sqlOf(schemasWithOutboxSQL).into(&found.elsewhere))
			return found, err
		}
	}

	latest := d.config.Migrations.Latest
	switch {
	case compatibleFrom > latest:
		return found, fmt.Errorf("%w: it is at version %d and this release knows only %d; upgrade this program",
			outbox.ErrSchemaTooNew, found.version, latest)
	case len(foreign) > 0:
		return found, fmt.Errorf("%w: %s was not made by this outbox; %s", outbox.ErrSchemaConflict, foreign[0], conflictCure)
	}
	for i, name := range wanted {
		if relations[i].since <= found.version && !slices.Contains(ours, name) {
			return found, fmt.Errorf("%w: %s has been dropped or renamed; restore it, "+
				"or drop the other outbox tables, views and functions and migrate again", outbox.ErrSchemaMissing, name)
		}
	}
	found.isCurrent = found.version >= latest
	return found, nil
}
