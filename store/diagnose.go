package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/internal/support/examine"
)

func (r inner) Diagnose(ctx context.Context, oldAfter time.Duration) []finding.Finding {
	s := r.store
	const schema = examine.Check("schema")
	findings := []finding.Finding{schema.OK("version %d", SchemaVersion)}
	if err := s.CheckSchema(ctx); err != nil {
		return []finding.Finding{schema.Fail("mend this and run the doctor again; `outbox grants` prints the grants that a role needs", "%v", err)}
	}
	for _, c := range []struct {
		name examine.Check
		run  func(context.Context) ([]finding.Finding, error)
	}{
		{"grants", s.checkGrants},
		{"row security", s.checkRowSecurity},
		{"primary", s.checkPrimary},
		{"encoding", s.checkEncoding},
		{"settings", s.checkSettings},
		{"notifications", s.checkNotifications},
		{"transactions", func(ctx context.Context) ([]finding.Finding, error) { return s.checkTransactions(ctx, oldAfter) }},
		{"bloat", s.checkBloat},
		{"slots", s.checkSlots},
	} {
		found, err := c.run(ctx)
		if err != nil {
			found = []finding.Finding{c.name.Skip("mend this and run the doctor again", "%v", err)}
		}
		findings = append(findings, found...)
	}
	return findings
}

func (s *Store) checkPrimary(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("primary")
	err := s.withConn(ctx, func(conn *pgx.Conn) error { return primary.RequireWritable(ctx, conn.PgConn()) })
	if readOnly, isReadOnly := errors.AsType[primary.ReadOnlyError](err); isReadOnly {
		return []finding.Finding{check.Fail(primary.ReadOnlyCure, "%s", readOnly.Cause())}, nil
	} else if err != nil {
		return nil, err
	}
	var standbys int
	var waitsForStandbys bool
	// A logical reader, unlike a standby, is connected to a database.
	err = s.transact(ctx, sqlOf(`
		SELECT count(*), current_setting('synchronous_standby_names') <> ''
		                 AND current_setting('synchronous_commit') NOT IN ('off', 'local')
		FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL`).into(&standbys, &waitsForStandbys))
	if standbys > 0 && !waitsForStandbys {
		return []finding.Finding{check.Warn("set synchronous_standby_names and synchronous_commit = on, or accept that risk",
			"commits wait for none of the %d standbys, so a failover can undo a transaction whose event was published", standbys)}, err
	}
	return []finding.Finding{check.OK("this server takes writes")}, err
}

func (s *Store) checkSettings(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("settings")
	var fsync, syncCommit, autovacuum bool
	var cache int64
	var disabled []string
	err := s.transact(ctx, sqlOf(`
		SELECT current_setting('fsync')::boolean,
		       current_setting('synchronous_commit') <> 'off', current_setting('autovacuum')::boolean,
		       (SELECT seqcache FROM pg_sequence WHERE seqrelid = $1::text::regclass),
		       (SELECT array_agg(tgname::text) FROM pg_trigger WHERE tgrelid = $2::text::regclass AND tgenabled = 'D' AND tgname <> $3::text)`,
		s.names.apply("public.outbox_sequence"), s.eventsTable(), s.names.apply("outbox_notify")).
		into(&fsync, &syncCommit, &autovacuum, &cache, &disabled))
	var findings []finding.Finding
	for _, c := range []struct {
		wrong bool
		finding.Finding
	}{
		{cache != 1, check.Fail(s.names.apply("run ALTER SEQUENCE public.outbox_sequence CACHE 1, then restart the writers and the relays"),
			"the sequence caches %d numbers, which reorders and strands events", cache)},
		{len(disabled) > 0, check.Fail("run ALTER TABLE "+s.eventsTable()+" ENABLE ALWAYS TRIGGER for each, but ENABLE TRIGGER for "+s.names.apply("outbox_retry_key"), "triggers are disabled: %s", summarize(disabled))},
		{!fsync, check.Warn("set fsync = on", "fsync is off, so a power cut can lose events")},
		{!syncCommit, check.Warn("set synchronous_commit = on", "synchronous_commit is off, so a crash can undo a transaction whose event was published")},
		{!autovacuum, check.Warn("set autovacuum = on", "autovacuum is off, so the tables will only grow")},
	} {
		if c.wrong {
			findings = append(findings, c.Finding)
		}
	}
	return check.OrOK(findings, "durable commits, autovacuum on"), err
}

func (s *Store) checkNotifications(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("notifications")
	var enabled, onLog bool
	err := s.transact(ctx, sqlOf(`SELECT tgenabled <> 'D' FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgname = $2::text`,
		s.eventsTable(), s.names.apply("outbox_notify")).into(&enabled))
	if err != nil {
		return nil, err
	}
	// A role that may not see the relays learns nothing by this.
	_ = s.transact(ctx, sqlOf(`SELECT coalesce(bool_and(wants_wal) AND bool_or(streaming), `+debeziumEnabled+`) FROM public.outbox_relays WHERE expires_at > now()`).into(&onLog))
	if onLog {
		return []finding.Finding{check.OK("events are read from the WAL, which needs none")}, nil
	}
	if !enabled {
		return []finding.Finding{check.Warn(s.names.apply("unless that is meant, run ALTER TABLE public.outbox_events ENABLE TRIGGER outbox_notify"),
			"the notify trigger is off, so events wait for the next poll")}, nil
	}
	conn, err := s.subscribe(ctx, func() {})
	if errors.Is(err, driver.ErrCannotListen) {
		return []finding.Finding{check.Warn("for less delay, connect relays to PostgreSQL directly, or lower --poll-interval",
			"%v, so events wait for the next poll", err)}, nil
	}
	if err != nil {
		return nil, err
	}
	return []finding.Finding{check.OK("LISTEN works")}, conn.Close(ctx)
}

// openTransactionsSQL lists what has been open for $2 seconds, and whether it has written to the table $1.
const openTransactionsSQL = `
	WITH writers AS (
		SELECT pid, virtualtransaction FROM pg_locks WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
		   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	), open AS (
		SELECT format('process %s (%s, %s)', pid, usename, nullif(application_name, '')) AS who,
		       format('SELECT pg_terminate_backend(%s)', pid) AS ending, xact_start AS began, pid IN (SELECT pid FROM writers) IS TRUE AS enqueued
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

func (s *Store) checkTransactions(ctx context.Context, oldAfter time.Duration) ([]finding.Finding, error) {
	const check = examine.Check("transactions")
	type transaction struct {
		who, ending string
		seconds     float64
		enqueued    bool
	}
	var old []transaction
	var seesAll bool
	err := s.transact(ctx, sqlOf("SELECT pg_has_role('pg_read_all_stats', 'USAGE')").into(&seesAll),
		sqlOf(openTransactionsSQL, s.eventsTable(), oldAfter.Seconds()).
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
		findings = append(findings, check.Skip("grant pg_read_all_stats to this role", "other roles' transactions are not visible"))
	}
	return check.OrOK(findings, "none open for more than %s", oldAfter), err
}

func (s *Store) checkBloat(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("bloat")
	// A queue always has some dead rows. These many mean that vacuum is not keeping up.
	const manyDeadRows, largeBytes, bytesPerFullRow = 200_000, 1 << 30, 32 << 10
	type usage struct {
		name              string
		live, dead, bytes int64
	}
	var tables []usage
	err := s.transact(ctx, sqlOf(`
		SELECT relid::regclass::text, n_live_tup, n_dead_tup, pg_relation_size(relid) FROM pg_stat_user_tables WHERE relid = ANY ($1::text[]::regclass[])`,
		[]string{s.eventsTable(), s.names.apply(string(historyTable)), s.names.apply("public.outbox_holds"), s.names.apply(string(parkedTable))}).
		each(collect(&tables, func(u *usage) []any { return []any{&u.name, &u.live, &u.dead, &u.bytes} })))
	var findings []finding.Finding
	for _, t := range tables {
		switch {
		case t.dead > manyDeadRows && t.dead > t.live:
			findings = append(findings, check.Warn("if it lasts, end old transactions and unused replication slots, then run VACUUM "+t.name,
				"%s has %d dead rows and %d live ones", t.name, t.dead, t.live))
		case t.bytes > largeBytes && t.bytes > t.live*bytesPerFullRow:
			findings = append(findings, check.Warn(
				fmt.Sprintf("the space will be used again; to give it back, run VACUUM FULL %s when it may be locked for a moment", t.name),
				"%s takes %d MiB for about %d rows", t.name, t.bytes>>20, t.live))
		}
	}
	return check.OrOK(findings, "vacuum is keeping up"), err
}
