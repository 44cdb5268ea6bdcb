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
// applies to, it names the ones that may delete rows, as a relay, an operator and a consumer do.
const securedTablesSQL = `
	SELECT c.oid::regclass::text, row_security_active(c.oid),
	       ARRAY(SELECT quote_ident(polname) FROM pg_policy WHERE polrelid = c.oid ORDER BY 1),
	       ARRAY(SELECT quote_ident(rolname) FROM pg_roles r
	             WHERE rolcanlogin AND NOT rolsuper AND NOT rolbypassrls AND has_table_privilege(r.oid, c.oid, 'DELETE')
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
	err := d.transact(ctx, sqlOf(securedTablesSQL, names).each(collect(&tables, func(t *securedTable) []any {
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
				"%s can hide rows from the roles %s", secured, summarize(t.roles)))
		}
	}
	return check.OrOK(findings, "no policy hides rows from a role that could relay or consume"), err
}
