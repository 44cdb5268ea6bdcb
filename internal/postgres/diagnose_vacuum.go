package postgres

import (
	"context"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// The checks in this file look for what keeps vacuum from reclaiming the rows of published events, and for its effect.

// openTransactionsSQL lists transactions that have been open for $2 seconds: a description of each, the
// statement that would end it, its age, and whether it has written to the table $1.
const openTransactionsSQL = `
	WITH writers AS (
		SELECT pid, virtualtransaction FROM pg_locks WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
		   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	), open AS (
		SELECT format('process %s (%s, %s)', pid, usename, nullif(application_name, '')) AS who,
		       format('SELECT pg_terminate_backend(%s)', pid) AS ending, xact_start AS began,
		       pid IN (SELECT pid FROM writers) IS TRUE AS enqueued
		FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
		  AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)
		UNION ALL
		SELECT format('prepared transaction %L', gid), format('ROLLBACK PREPARED %L', gid), prepared,
		       EXISTS (SELECT FROM pg_locks JOIN writers USING (virtualtransaction) WHERE transactionid = transaction)
		FROM pg_prepared_xacts WHERE database = current_database()
	)
	SELECT who, ending, extract(epoch FROM now() - began)::float8, enqueued FROM open
	WHERE began < now() - $2::float8 * interval '1 second' ORDER BY enqueued DESC, began LIMIT 5`

func (d *Driver) checkTransactions(ctx context.Context, oldAfter time.Duration) ([]finding.Finding, error) {
	const check = examine.Check("transactions")
	type transaction struct {
		who, ending string
		seconds     float64
		enqueued    bool
	}
	var old []transaction
	var seesAll bool
	err := d.transact(ctx, sqlOf("SELECT pg_has_role('pg_read_all_stats', 'USAGE')").into(&seesAll),
		sqlOf(openTransactionsSQL, d.names.of(eventsTable), oldAfter.Seconds()).
			each(collect(&old, func(t *transaction) []any { return []any{&t.who, &t.ending, &t.seconds, &t.enqueued} })))
	var findings []finding.Finding
	for _, t := range old {
		harm := "it keeps vacuum from reclaiming published rows"
		if t.enqueued {
			harm = "it has written to the outbox, so its events are not published, and vacuum cannot reclaim published rows"
		}
		findings = append(findings, check.Warn("have it finish, or end it with "+t.ending,
			"%s has been open for %s; %s", t.who, time.Duration(t.seconds)*time.Second, harm))
	}
	if !seesAll {
		findings = append(findings, check.Skip("grant pg_read_all_stats to this role",
			"other roles' transactions are not visible"))
	}
	return check.OrOK(findings, "none open for more than %s", oldAfter), err
}

func (d *Driver) checkBloat(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("bloat")
	// A queue always has some dead rows and free space. Past these limits, vacuum is not keeping up, or once was not.
	const manyDeadRows, largeBytes, bytesPerFullRow = 200_000, 1 << 30, 32 << 10
	type usage struct {
		name              string
		live, dead, bytes int64
	}
	var tables []usage
	err := d.transact(ctx, sqlOf(`
		SELECT relid::regclass::text, n_live_tup, n_dead_tup, pg_relation_size(relid) FROM pg_stat_user_tables
		WHERE relid = ANY ($1::text[]::regclass[])`,
		[]string{d.names.of(eventsTable), d.names.of(historyTable), d.names.of(holdsTable), d.names.of(parkedTable)}).
		each(collect(&tables, func(u *usage) []any { return []any{&u.name, &u.live, &u.dead, &u.bytes} })))
	var findings []finding.Finding
	for _, t := range tables {
		switch {
		case t.dead > manyDeadRows && t.dead > t.live:
			findings = append(findings, check.Warn(
				"if it lasts, end old transactions and unused replication slots, then run VACUUM "+t.name,
				"%s has %d dead rows and %d live ones", t.name, t.dead, t.live))
		case t.bytes > largeBytes && t.bytes > t.live*bytesPerFullRow:
			findings = append(findings, check.Warn(
				"the space will be used again; to give it back, run VACUUM FULL "+t.name+" when it may be locked for a moment",
				"%s takes %d MiB for about %d rows", t.name, t.bytes>>20, t.live))
		}
	}
	return check.OrOK(findings, "vacuum is keeping up"), err
}
