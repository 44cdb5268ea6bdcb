package mysql

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/internal/support/examine"
)

// Diagnose runs the database checks of `outbox doctor`.
func (d *Driver) Diagnose(ctx context.Context, oldAfter time.Duration) []finding.Finding {
	return d.RunChecks(ctx,
		sqlstore.Check{Name: "grants", Run: d.checkGrants},
		sqlstore.Check{Name: "primary", Run: checkPrimary},
		sqlstore.Check{Name: "settings", Run: d.checkSettings},
		sqlstore.Check{Name: "engines", Run: d.checkEngines},
		sqlstore.Check{Name: "trigger", Run: d.checkTrigger},
		sqlstore.Check{Name: "transactions", Run: func(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
			return d.checkTransactions(ctx, c, oldAfter)
		}})
}

func checkPrimary(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	const check = examine.Check("primary")
	variables, err := readVariables(ctx, c, "read_only", "innodb_read_only")
	for name, value := range variables {
		if value != "OFF" {
			return []finding.Finding{check.Fail(sqlstore.ReadOnlyCure, "%s is %s, as on a replica", name, value)}, nil
		}
	}
	return []finding.Finding{check.OK("this server takes writes")}, err
}

const packetCure = "the server's max_allowed_packet must be more than twice the largest payload"

func (d *Driver) checkSettings(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	const check = examine.Check("settings")
	variables, err := readVariables(ctx, c, "innodb_flush_log_at_trx_commit", "log_bin", "sync_binlog", "max_allowed_packet")
	var findings []finding.Finding
	if value := variables["innodb_flush_log_at_trx_commit"]; value != "1" && value != "3" {
		findings = append(findings, check.Warn("set innodb_flush_log_at_trx_commit = 1",
			"innodb_flush_log_at_trx_commit is %s, so a crash can undo a transaction whose event was published", value))
	}
	if value := variables["sync_binlog"]; variables["log_bin"] == "ON" && value != "1" {
		findings = append(findings, check.Warn("set sync_binlog = 1",
			"sync_binlog is %s, so a power cut can undo a transaction whose event was published", value))
	}
	// Escaping can double a payload, if the DSN has interpolateParams.
	if limit, _ := strconv.Atoi(variables["max_allowed_packet"]); limit <= 2*d.engine.config.MaxPayloadBytes {
		findings = append(findings, check.Warn(packetCure,
			"max_allowed_packet is %d, so a payload of %d bytes may be refused", limit, d.engine.config.MaxPayloadBytes))
	}
	return check.OrOK(findings, "durable commits, and room for the largest payload"), err
}

// checkEngines looks for tables that a rollback does not undo, among the outbox's and the application's.
func (d *Driver) checkEngines(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	const check, cure = examine.Check("engines"), "run ALTER TABLE ... ENGINE=InnoDB on each"
	tables, err := sqlstore.Column[string](ctx, c.Verbatim(), `
		SELECT table_name FROM information_schema.tables
		WHERE table_schema IN (DATABASE(), `+d.engine.schema()+`) AND engine <> 'InnoDB' ORDER BY 1`)
	if len(tables) == 0 {
		return []finding.Finding{check.OK("every table is InnoDB")}, err
	}
	level := check.Warn
	if slices.ContainsFunc(tables, func(table string) bool { return strings.HasPrefix(table, d.engine.config.TablePrefix) }) {
		level = check.Fail
	}
	return []finding.Finding{
		level(cure, "these tables are not InnoDB, so a row and its event may not commit together: %s", examine.Summarize(tables)),
	}, err
}

func (d *Driver) checkTrigger(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	const check = examine.Check("trigger")
	// The trigger runs before the table's checks, which always refuse this row.
	refusal := c.Exec(ctx, "INSERT INTO outbox_events (aggregate_id, event_type) VALUES ('', '')")
	if d.engine.Classify(refusal) == sqlstore.TriggerOwnerGone {
		return []finding.Finding{check.Fail("run DROP TRIGGER "+d.engine.config.TablePrefix+"gate, and migrate again",
			"the account that created the trigger has gone, so every enqueue fails")}, nil
	}
	cautions, err := d.engine.Cautions(ctx, c)
	return check.OrOK(sqlstore.Warnings(check, cautions), "polls start where the last ones ended"), err
}

// checkTransactions reports those that keep deleted rows from being purged, and the relays' floors from moving.
func (d *Driver) checkTransactions(ctx context.Context, c sqlstore.Conn, oldAfter time.Duration) ([]finding.Finding, error) {
	const check = examine.Check("transactions")
	var connection, seconds int64
	// The start is given in the server's own time zone.
	found, err := c.One(ctx, `
		SELECT trx_mysql_thread_id,
		       TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM'))
		FROM information_schema.innodb_trx ORDER BY trx_started LIMIT 1`, &connection, &seconds)
	switch age := time.Duration(seconds) * time.Second; {
	case err != nil && d.engine.Classify(err) == sqlstore.Denied:
		return []finding.Finding{check.Skip("grant PROCESS to have them checked", "this account may not see transactions")}, nil
	case found && connection == 0:
		return []finding.Finding{check.Warn("end it with XA COMMIT or XA ROLLBACK, and restart the relays",
			"a transaction has no connection; XA transactions are not supported, and their events may be passed over")}, nil
	case found && age >= oldAfter:
		return []finding.Finding{check.Warn(fmt.Sprintf("end it, if need be with KILL %d", connection),
			"the transaction of connection %d has been open for %s, which makes polls slower", connection, age)}, nil
	}
	return []finding.Finding{check.OK("none has been open for %s", oldAfter)}, err
}
