package postgres

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

// Tables says where an outbox's tables are.
type Tables struct {
	// Schema is empty if the connection's search_path decides.
	Schema string
	// Prefix starts the name of every table and function. It needs no quoting.
	Prefix string
}

// names rewrites this package's SQL for one outbox. With the schema "shop" and the prefix "box_",
// public.outbox_events becomes "shop".box_events, and a trigger's bare name outbox_notify becomes box_notify.
type names struct{ replacer *strings.Replacer }

func newNames(tables Tables) names {
	qualified := tables.Prefix
	if tables.Schema != "" {
		qualified = quoteName(tables.Schema) + "." + qualified
	}
	return names{strings.NewReplacer(
		"outbox_version", "outbox_version", // This column is never renamed: it identifies an outbox's schema view.
		"public.outbox_", qualified,
		"outbox_", tables.Prefix,
	)}
}

func (n names) apply(sql string) string { return n.replacer.Replace(sql) }

// of returns a table's name as SQL would write it.
func (n names) of(t table) string { return n.apply(string(t)) }

// table is the name of one of the outbox's tables, or of its sequence, before [names] has rewritten it.
type table string

const (
	eventsTable    table = "public.outbox_events"
	historyTable   table = "public.outbox_history"
	holdsTable     table = "public.outbox_holds"
	inboxTable     table = "public.outbox_inbox"
	parkedTable    table = "public.outbox_parked"
	scheduledTable table = "public.outbox_scheduled"
	eventSequence  table = "public.outbox_sequence"
)

// eventsOID is SQL for the OID of the events table. It names the table without a string
// literal, in which a schema's name would need escaping.
const eventsOID = `(SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::public.outbox_events))`

// quoteName quotes a name, or the parts of a qualified one, for SQL.
func quoteName(parts ...string) string { return pgx.Identifier(parts).Sanitize() }
