package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// Duty is what a database role does with an outbox. None needs DDL rights.
type Duty string

// The duties.
const (
	// DutyWriter enqueues, and may call Migrate when there is nothing to migrate.
	DutyWriter Duty = "writer"
	// DutyRelay forwards and prunes.
	DutyRelay Duty = "relay"
	// DutyOperator looks things up, retries, discards, replays and prunes.
	DutyOperator Duty = "operator"
	// DutyConsumer runs an inbox. To enqueue follow-up events it must be a DutyWriter too.
	DutyConsumer Duty = "consumer"
	// DutyDebezium is the connector's, after [Store.SetDebezium]. It needs REPLICATION too.
	DutyDebezium Duty = "debezium"
)

type grant struct{ privileges, on string }

// Pruning needs UPDATE only to lock rows. A writer reads xmin, which shows nothing
// of an event, for the GORM plugin to learn whether its transaction committed.
var grants = map[Duty][]grant{
	DutyWriter: {{"SELECT", "schema"}, {"INSERT, SELECT (xmin)", "events"}},
	DutyRelay: {
		{"SELECT", "schema"}, {"SELECT, UPDATE, DELETE", "events"}, {"SELECT", "sequence"},
		{"SELECT, INSERT, UPDATE, DELETE", "history"}, {"SELECT, INSERT, UPDATE, DELETE", "holds"},
		{"SELECT, INSERT, UPDATE, DELETE", "relays"}, {"SELECT, INSERT, DELETE", "leases"}, {"SELECT", "parked"},
	},
	DutyOperator: {
		{"SELECT", "schema"}, {"SELECT, INSERT, UPDATE, DELETE", "events"},
		{"SELECT, INSERT, UPDATE, DELETE", "history"}, {"SELECT, INSERT, UPDATE", "holds"},
		{"SELECT", "relays"}, {"SELECT", "leases"}, {"SELECT", "log"}, {"SELECT", "inbox"}, {"SELECT, UPDATE", "parked"},
	},
	DutyDebezium: {
		{"SELECT, DELETE", "events"}, {"SELECT, INSERT, DELETE", "history"}, {"SELECT, UPDATE", "holds"}, {"SELECT, INSERT, DELETE", "debezium_mark"},
	},
	DutyConsumer: {{"SELECT", "schema"}, {"SELECT, INSERT, UPDATE, DELETE", "inbox"}, {"SELECT, INSERT, UPDATE, DELETE", "parked"}},
}

// GrantSQL returns the statements that let a role do a duty, and no more.
func GrantSQL(config Config, duty Duty, role string) (string, error) {
	config, err := config.resolve()
	if err != nil {
		return "", err
	}
	if grants[duty] == nil || role == "" {
		return "", fmt.Errorf("outbox: grants need a role's name, and a duty of writer, relay, operator, consumer or debezium; got %q and %q", role, duty)
	}
	var script strings.Builder
	grantee := pgx.Identifier{role}.Sanitize()
	if config.Schema != "" {
		fmt.Fprintf(&script, "GRANT USAGE ON SCHEMA %s TO %s;\n", pgx.Identifier{config.Schema}.Sanitize(), grantee)
	}
	for _, g := range grants[duty] {
		fmt.Fprintf(&script, "GRANT %s ON %s TO %s;\n", g.privileges, newNames(config).apply("public.outbox_"+g.on), grantee)
	}
	return script.String(), nil
}

func (s *Store) checkGrants(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("grants")
	var role string
	var able, lacking []string
	for _, duty := range []Duty{DutyWriter, DutyRelay, DutyOperator, DutyConsumer} {
		var tables, privileges, missing []string
		for _, g := range grants[duty] {
			for privilege := range strings.SplitSeq(g.privileges, ", ") {
				tables, privileges = append(tables, s.names.apply("public.outbox_"+g.on)), append(privileges, privilege)
			}
		}
		err := s.transact(ctx, sqlOf(`
			SELECT current_user::text, array_agg(privilege || ' on ' || name) FILTER (WHERE NOT CASE
			    WHEN privilege = 'SELECT (xmin)' THEN has_column_privilege(name, 'xmin', 'SELECT') ELSE has_table_privilege(name, privilege) END)
			FROM unnest($1::text[], $2::text[]) AS needed(name, privilege)`, tables, privileges).into(&role, &missing))
		if err != nil {
			return nil, err
		}
		if len(missing) == 0 {
			able = append(able, string(duty))
		} else {
			lacking = append(lacking, fmt.Sprintf("as %s it lacks %s", duty, summarize(missing)))
		}
	}
	const cure = "run the SQL from `outbox grants` as the tables' owner"
	summary := fmt.Sprintf("role %q: %s", role, strings.Join(lacking, "; "))
	if len(able) > 0 {
		summary = strings.TrimSuffix(fmt.Sprintf("role %q can be %s; %s", role, strings.Join(able, ", "), strings.Join(lacking, "; ")), "; ")
	}
	switch {
	case len(able) == 0:
		return []finding.Finding{check.Fail(cure, "%s", summary)}, nil
	case !slices.Contains(able, string(DutyRelay)):
		return []finding.Finding{check.Warn("if a relay uses this role, "+cure, "%s", summary)}, nil
	}
	return []finding.Finding{check.OK("%s", summary)}, nil
}

func summarize(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
}
