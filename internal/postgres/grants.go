package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// grant is a list of privileges on one of the outbox's tables, views or sequences, which is named without its prefix.
type grant struct{ privileges, on string }

const readAndWrite = "SELECT, INSERT, UPDATE, DELETE"

// grants lists what a database role needs for each duty, which is a job that the role does: a value of store.Duty.
//
// Pruning, and enqueueing due events, need UPDATE only to lock rows.
// A writer may read xmin, the id of the transaction that wrote a row, so
// that the GORM plugin can later ask whether that transaction committed. It shows nothing of an event's content.
var grants = map[string][]grant{
	"writer": {{"SELECT", "schema"}, {"INSERT, SELECT (xmin)", "events"}, {readAndWrite, "scheduled"}},
	"relay": {
		{"SELECT", "schema"}, {readAndWrite, "events"}, {"SELECT", "sequence"}, {"SELECT, UPDATE, DELETE", "scheduled"},
		{readAndWrite, "history"}, {readAndWrite, "holds"}, {readAndWrite, "watchers"},
		{readAndWrite, "relays"}, {"SELECT, INSERT, DELETE", "leases"}, {"SELECT", "parked"}, {"SELECT", "subscriptions"},
	},
	"operator": {
		{"SELECT", "schema"}, {readAndWrite, "events"}, {readAndWrite, "history"}, {"SELECT, INSERT, UPDATE", "holds"},
		{"SELECT", "relays"}, {"SELECT", "leases"}, {"SELECT", "log"}, {"SELECT", "inbox"}, {"SELECT, UPDATE, DELETE", "parked"},
		{"SELECT, UPDATE", "subscriptions"}, {"SELECT, UPDATE, DELETE", "scheduled"}, {"SELECT", "watchers"},
	},
	"debezium": {
		{"SELECT, INSERT, DELETE", "events"}, {"SELECT, INSERT, DELETE", "history"}, {"SELECT, UPDATE, DELETE", "scheduled"},
		{"SELECT, UPDATE", "holds"}, {"SELECT, INSERT, DELETE", "debezium_mark"},
	},
	"consumer": {
		{"SELECT", "schema"}, {readAndWrite, "inbox"}, {readAndWrite, "parked"},
		{readAndWrite, "subscriptions"}, {readAndWrite, "in_hand"},
	},
}

// GrantSQL returns the statements that let a database role do a duty, and no more.
func GrantSQL(tables Tables, duty, role string) (string, error) {
	if grants[duty] == nil || role == "" {
		return "", fmt.Errorf("outbox: grants need a role's name, "+
			"and a duty of writer, relay, operator, consumer or debezium; got %q and %q", role, duty)
	}
	var script strings.Builder
	if tables.Schema != "" {
		fmt.Fprintf(&script, "GRANT USAGE ON SCHEMA %s TO %s;\n", quoteName(tables.Schema), quoteName(role))
	}
	for _, g := range grants[duty] {
		on := newNames(tables).apply("public.outbox_" + g.on)
		fmt.Fprintf(&script, "GRANT %s ON %s TO %s;\n", g.privileges, on, quoteName(role))
	}
	return script.String(), nil
}

func (d *Driver) checkGrants(ctx context.Context) ([]finding.Finding, error) {
	var role string
	if err := d.transact(ctx, sqlOf("SELECT current_user::text").into(&role)); err != nil {
		return nil, err
	}
	return examine.Grants(fmt.Sprintf("role %q", role), func(duty string) (missing []string, err error) {
		err = d.transact(ctx, d.missingPrivileges(duty).into(&missing))
		return missing, err
	})
}

// missingPrivileges returns a query for what the connection's role lacks for a duty.
func (d *Driver) missingPrivileges(duty string) statement {
	var tables, privileges []string
	for _, g := range grants[duty] {
		for privilege := range strings.SplitSeq(g.privileges, ", ") {
			tables = append(tables, d.names.apply("public.outbox_"+g.on))
			privileges = append(privileges, privilege)
		}
	}
	return sqlOf(`
		SELECT array_agg(privilege || ' on ' || name) FILTER (WHERE NOT CASE
		    WHEN privilege = 'SELECT (xmin)' THEN has_column_privilege(name, 'xmin', 'SELECT')
		    ELSE has_table_privilege(name, privilege) END)
		FROM unnest($1::text[], $2::text[]) AS needed(name, privilege)`, tables, privileges)
}
