package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// A row-level security policy can hide an event from the relay, or a parked message (one stored for later) from an
// inbox. The next event of the same aggregate would then overtake it, and no report would show it. So whatever reads
// the outbox's tables refuses to work under a policy. Writers only insert, so they may be subject to a policy.

// seeEveryRow makes a transaction's later statements fail where a policy would apply.
var seeEveryRow = sqlOf("SET LOCAL row_security = off")

const rowSecurityCure = "give the role BYPASSRLS, or switch row-level security off on the table; " +
	"`outbox doctor` names the policies"

var errRowSecurity = errors.New("outbox: row-level security could hide rows from this role, " +
	"and events would then lose their order")

// isRowSecurity reports whether [seeEveryRow] made a statement fail. A missing grant has the same code, and the
// message may be in any language, so it goes by the name of the server's routine.
func isRowSecurity(err error) bool {
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	return answered && refusal.Code == pgerrcode.InsufficientPrivilege && refusal.Routine == "check_enable_rls"
}

// securedTablesSQL lists those of the tables $1 that have row-level security on. Of the roles that it
// applies to, it names the ones that may delete rows, as a relay, an operator and a consumer do. Writers
// delete from the table of scheduled events, $2, too. So for that it goes by who may delete from the events table, $3.
const securedTablesSQL = `
	SELECT c.oid::regclass::text, row_security_active(c.oid),
	       ARRAY(SELECT quote_ident(polname) FROM pg_policy WHERE polrelid = c.oid ORDER BY 1),
	       ARRAY(SELECT quote_ident(rolname) FROM pg_roles r
	             WHERE rolcanlogin AND NOT rolsuper AND NOT rolbypassrls
	               AND has_table_privilege(
	                   r.oid, CASE c.oid WHEN $2::text::regclass THEN $3::text::regclass ELSE c.oid END, 'DELETE')
	               AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE')) ORDER BY 1),
	       quote_ident(current_user)
	FROM pg_class c WHERE c.oid = ANY ($1::text[]::regclass[]) AND relrowsecurity ORDER BY 1`

func (d *Driver) checkRowSecurity(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("row security")
	type securedTable struct {
		name, ownRole   string
		appliesToUs     bool
		policies, roles []string
	}
	var names []string
	for _, relation := range relations {
		names = append(names, d.names.of(relation.name))
	}
	var tables []securedTable
	query := sqlOf(securedTablesSQL, names, d.names.of(scheduledTable), d.names.of(eventsTable))
	err := d.transact(ctx, query.each(collect(&tables, func(t *securedTable) []any {
		return []any{&t.name, &t.appliesToUs, &t.policies, &t.roles, &t.ownRole}
	})))
	var findings []finding.Finding
	for _, t := range tables {
		secured := "row-level security on " + t.name + ", with no policy,"
		if len(t.policies) > 0 {
			secured = fmt.Sprintf("row-level security on %s (%s)", t.name, strings.Join(t.policies, ", "))
		}
		cure := func(role string) string {
			return fmt.Sprintf("run ALTER ROLE %s BYPASSRLS, or ALTER TABLE %s DISABLE ROW LEVEL SECURITY", role, t.name)
		}
		switch {
		case t.appliesToUs:
			findings = append(findings, check.Fail(cure(t.ownRole),
				"%s can hide rows from the role %s, so a relay or an inbox refuses to work as it", secured, t.ownRole))
		case len(t.roles) > 0:
			findings = append(findings, check.Warn("if one of them runs a relay or an inbox, "+cure(t.roles[0]),
				"%s can hide rows from the roles %s", secured, examine.Summarize(t.roles)))
		}
	}
	if err == nil {
		var open []finding.Finding
		open, err = d.checkSchedulingPolicy(ctx, check)
		findings = append(findings, open...)
	}
	return check.OrOK(findings, "no policy hides rows from a role that could relay or consume"), err
}

// unconfinedSchedulersSQL names the roles that a policy on the events table $1 applies to, and that
// may insert into the table of scheduled events $2, which has no policy.
const unconfinedSchedulersSQL = `
	SELECT ARRAY(
		SELECT quote_ident(rolname) FROM pg_roles r, pg_class events, pg_class scheduled
		WHERE events.oid = $1::text::regclass AND scheduled.oid = $2::text::regclass
		  AND events.relrowsecurity AND NOT scheduled.relrowsecurity
		  AND rolcanlogin AND NOT rolsuper AND NOT rolbypassrls AND NOT pg_has_role(r.oid, events.relowner, 'USAGE')
		  AND has_table_privilege(r.oid, scheduled.oid, 'INSERT') ORDER BY 1)`

// checkSchedulingPolicy warns if a writer could get round a policy on the events table by scheduling its events.
func (d *Driver) checkSchedulingPolicy(ctx context.Context, check examine.Check) ([]finding.Finding, error) {
	var roles []string
	events, scheduled := d.names.of(eventsTable), d.names.of(scheduledTable)
	if err := d.transact(ctx, sqlOf(unconfinedSchedulersSQL, events, scheduled).into(&roles)); err != nil || len(roles) == 0 {
		return nil, err
	}
	return []finding.Finding{check.Warn("give "+scheduled+" the same policy, or revoke their grants on it",
		"%s has row-level security and %s has none, so the roles %s can get round it", events, scheduled,
		examine.Summarize(roles))}, nil
}
