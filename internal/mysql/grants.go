package mysql

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/internal/support/examine"
)

// grant is a list of privileges on one of the outbox's tables or views, which is named without its prefix.
type grant struct{ privileges, on string }

const readAndWrite = "SELECT, INSERT, UPDATE, DELETE"

// grants lists what an account needs for each duty, which is a job that it does: a value of store.Duty. Locking
// a row takes UPDATE. A relay has TRIGGER only to see that the trigger exists.
var grants = map[string][]grant{
	"writer": {
		{"SELECT", "schema"}, {"INSERT", "events"}, {readAndWrite, "scheduled"},
		{"SELECT, INSERT, DELETE", "receipts"}, {"SELECT, INSERT, UPDATE", "key_locks"},
	},
	"relay": {
		{"SELECT", "schema"}, {readAndWrite + ", TRIGGER", "events"}, {"SELECT, UPDATE, DELETE", "scheduled"},
		{readAndWrite, "history"}, {readAndWrite, "holds"}, {readAndWrite, "relays"}, {"SELECT, DELETE", "receipts"},
		{"SELECT, INSERT, UPDATE", "gates"}, {"SELECT, INSERT, UPDATE", "key_locks"},
		{"SELECT", "parked"}, {"SELECT", "subscriptions"},
	},
	"operator": {
		{"SELECT", "schema"}, {readAndWrite, "events"}, {readAndWrite, "history"}, {"SELECT, INSERT, UPDATE", "holds"},
		{"SELECT", "relays"}, {"SELECT", "log"}, {"SELECT", "inbox"}, {"SELECT, UPDATE, DELETE", "parked"},
		{"SELECT, UPDATE", "subscriptions"}, {"SELECT, UPDATE, DELETE", "scheduled"},
	},
	"consumer": {
		{"SELECT", "schema"}, {readAndWrite, "inbox"}, {readAndWrite, "parked"},
		{readAndWrite, "subscriptions"}, {readAndWrite, "in_hand"},
	},
}

// GrantSQL returns the statements that let an account do a duty, and no more. The account is written as name@host, or as a name.
func GrantSQL(config driver.Config, duty, account string) (string, error) {
	if grants[duty] == nil || account == "" {
		return "", fmt.Errorf("outbox: grants on MySQL need an account's name, "+
			"and a duty of writer, relay, operator or consumer; got %q and %q", account, duty)
	}
	name, host := account, ""
	if at := strings.LastIndexByte(account, '@'); at >= 0 {
		name, host = account[:at], account[at+1:]
	}
	const quotes = "'\"`"
	grantee := quoteName(strings.Trim(name, quotes)) + "@" + quoteName(cmp.Or(strings.Trim(host, quotes), "%"))
	var script strings.Builder
	for _, g := range grants[duty] {
		fmt.Fprintf(&script, "GRANT %s ON %s%s%s TO %s;\n", g.privileges, qualifier(config), config.TablePrefix, g.on, grantee)
	}
	return script.String(), nil
}

func (d *Driver) checkGrants(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	account, err := sqlstore.Value[string](ctx, c, "SELECT CURRENT_USER()")
	if err != nil {
		return nil, err
	}
	return examine.Grants(fmt.Sprintf("account %q", account), func(duty string) (missing []string, _ error) {
		for _, g := range grants[duty] {
			for privilege := range strings.SplitSeq(g.privileges, ", ") {
				if has, err := d.hasPrivilege(ctx, c, privilege, g.on); err != nil {
					return nil, err
				} else if !has {
					missing = append(missing, privilege+" on "+c.Name("outbox_"+g.on))
				}
			}
		}
		return missing, nil
	})
}

// hasPrivilege has the server prepare a statement that needs a privilege, which changes nothing. The
// catalog would leave out what an account has through its roles.
func (d *Driver) hasPrivilege(ctx context.Context, c sqlstore.Conn, privilege, on string) (bool, error) {
	table, column := c.Name("outbox_"+on), sqlstore.Markers[on]
	statement, isCheckable := map[string]string{
		"SELECT": "SELECT * FROM " + table, "INSERT": "INSERT INTO " + table + " (" + column + ") VALUES (NULL)",
		"UPDATE": "UPDATE " + table + " SET " + column + " = NULL", "DELETE": "DELETE FROM " + table,
	}[privilege]
	if !isCheckable {
		return true, nil // The check of the trigger covers TRIGGER.
	}
	err := c.Prepare(ctx, statement)
	if err != nil && d.engine.Classify(err) == sqlstore.Denied {
		return false, nil
	}
	return err == nil, err
}
