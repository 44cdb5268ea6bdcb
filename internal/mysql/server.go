package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/sqlstore"
)

// server is which product a connection leads to.
type server struct {
	version   string
	isMariaDB bool
}

func readServer(ctx context.Context, c sqlstore.Conn) (server, error) {
	version, err := sqlstore.Value[string](ctx, c, "SELECT VERSION()")
	return server{version: version, isMariaDB: strings.Contains(version, "MariaDB")}, err
}

// isRecentEnough reports whether the server enforces CHECK constraints, and has SKIP LOCKED and JSON_TABLE.
func (s server) isRecentEnough() bool {
	number, oldest := make([]int, 3), []int{8, 0, 16}
	if s.isMariaDB {
		oldest = []int{10, 6, 0}
	}
	// Some proxies put this before MariaDB's version, for old clients. What cannot be read counts as 0.
	_, _ = fmt.Sscanf(strings.TrimPrefix(s.version, "5.5.5-"), "%d.%d.%d", &number[0], &number[1], &number[2])
	return slices.Compare(number, oldest) >= 0
}

// readVariables returns those of the session's variables that this server has.
func readVariables(ctx context.Context, c sqlstore.Conn, names ...string) (map[string]string, error) {
	variables := map[string]string{}
	err := c.Each(ctx, "SHOW VARIABLES WHERE variable_name IN ('"+strings.Join(names, "', '")+"')", func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		variables[name] = value
		return err
	})
	return variables, err
}

// CheckConnection refuses the settings under which a relay would publish an uncommitted event, or
// skip or never see a committed one.
func (engine) CheckConnection(ctx context.Context, c sqlstore.Conn) error {
	found, err := readServer(ctx, c)
	if err != nil {
		return err
	}
	variables, err := readVariables(ctx, c, "autocommit", "transaction_isolation", "tx_isolation", "binlog_format", "log_bin",
		"wsrep_on", "group_replication_single_primary_mode")
	var problem string
	switch {
	case err != nil:
		return err
	case !found.isRecentEnough():
		problem = fmt.Sprintf("the server's version is %q; use MySQL 8.0.16 or MariaDB 10.6, or later", found.version)
	case variables["autocommit"] == "OFF":
		problem = "autocommit is off, so a connection would never see new events; add autocommit=1 to the DSN"
	case variables["transaction_isolation"] == "READ-UNCOMMITTED", variables["tx_isolation"] == "READ-UNCOMMITTED":
		problem = "the isolation level is READ UNCOMMITTED, so an event could be sent and then rolled back; " +
			"give this pool a stricter one"
	case variables["log_bin"] == "ON" && variables["binlog_format"] == "STATEMENT":
		problem = "binlog_format is STATEMENT, which rules out READ COMMITTED transactions; set it to ROW"
	case variables["wsrep_on"] == "ON", variables["group_replication_single_primary_mode"] == "OFF":
		problem = "the server is one of several primaries, which share neither locks nor one order of sequences; " +
			"use a single primary with replicas"
	default:
		return nil
	}
	return fmt.Errorf("outbox: %s: %w", problem, errors.ErrUnsupported)
}

func (e engine) Cautions(ctx context.Context, c sqlstore.Conn) ([]sqlstore.Caution, error) {
	if isGated, err := e.hasTrigger(ctx, c); err != nil || isGated {
		return nil, err
	}
	return []sqlstore.Caution{{
		Summary: "the trigger " + e.config.TablePrefix + "gate is missing, or hidden from this account. No event is lost or " +
			"reordered, but each poll starts at the head of the table, and slows down behind an old snapshot or many held events",
		Cure: "set log_bin_trust_function_creators = ON and migrate again, " +
			"or migrate as an administrator whose account will stay; " +
			"to create or to see the trigger, an account needs TRIGGER on the events table",
	}}, nil
}
