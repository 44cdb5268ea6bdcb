package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/internal/support/examine"
)

// Diagnose runs the database checks of `outbox doctor`.
func (d *Driver) Diagnose(ctx context.Context, oldAfter time.Duration) []finding.Finding {
	checkTransactions := func(ctx context.Context) ([]finding.Finding, error) { return d.checkTransactions(ctx, oldAfter) }
	return examine.Database(ctx, d.config.Migrations.Latest, d.CheckSchema(ctx), []examine.Step{
		{Check: "grants", Run: d.checkGrants},
		{Check: "row security", Run: d.checkRowSecurity},
		{Check: "primary", Run: d.checkPrimary},
		{Check: "encoding", Run: d.checkEncoding},
		{Check: "settings", Run: d.checkSettings},
		{Check: "notifications", Run: d.checkNotifications},
		{Check: "transactions", Run: checkTransactions},
		{Check: "bloat", Run: d.checkBloat},
		{Check: "slots", Run: d.checkSlots},
	})
}

func (d *Driver) checkPrimary(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("primary")
	err := d.pool.Use(ctx, func(conn *pgx.Conn) error { return primary.RequireWritable(ctx, conn.PgConn()) })
	if readOnly, isReadOnly := errors.AsType[primary.ReadOnlyError](err); isReadOnly {
		return []finding.Finding{check.Fail(primary.ReadOnlyCure, "%s", readOnly.Cause())}, nil
	} else if err != nil {
		return nil, err
	}
	var standbys int
	var waitsForStandbys bool
	// The test of datid leaves out readers of logical replication, which unlike standbys are connected to a database.
	err = d.transact(ctx, sqlOf(`
		SELECT count(*), current_setting('synchronous_standby_names') <> ''
		                 AND current_setting('synchronous_commit') NOT IN ('off', 'local')
		FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL`).into(&standbys, &waitsForStandbys))
	if standbys > 0 && !waitsForStandbys {
		return []finding.Finding{check.Warn("set synchronous_standby_names and synchronous_commit = on, or accept that risk",
			"commits wait for none of the %d standbys, so a failover can undo a transaction whose event was published",
			standbys)}, err
	}
	return []finding.Finding{check.OK("this server takes writes")}, err
}

func (d *Driver) checkSettings(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("settings")
	var fsync, syncCommit, autovacuum bool
	var cache int64
	var disabled []string
	err := d.transact(ctx, sqlOf(`
		SELECT current_setting('fsync')::boolean,
		       current_setting('synchronous_commit') <> 'off', current_setting('autovacuum')::boolean,
		       (SELECT seqcache FROM pg_sequence WHERE seqrelid = $1::text::regclass),
		       (SELECT array_agg(tgname::text) FROM pg_trigger
		        WHERE tgrelid = $2::text::regclass AND tgenabled = 'D' AND tgname <> $3::text)`,
		d.names.of(eventSequence), d.names.of(eventsTable), d.names.apply("outbox_notify")).
		into(&fsync, &syncCommit, &autovacuum, &cache, &disabled))
	var findings []finding.Finding
	if cache != 1 {
		cure := d.names.apply("run ALTER SEQUENCE public.outbox_sequence CACHE 1, then restart the writers and the relays")
		findings = append(findings, check.Fail(cure, "the sequence caches %d numbers, which reorders and strands events", cache))
	}
	if len(disabled) > 0 {
		cure := d.names.apply(
			"run ALTER TABLE public.outbox_events ENABLE ALWAYS TRIGGER for each, but ENABLE TRIGGER for outbox_retry_key")
		findings = append(findings, check.Fail(cure, "triggers are disabled: %s", examine.Summarize(disabled)))
	}
	if !fsync {
		findings = append(findings, check.Warn("set fsync = on", "fsync is off, so a power cut can lose events"))
	}
	if !syncCommit {
		findings = append(findings, check.Warn("set synchronous_commit = on",
			"synchronous_commit is off, so a crash can undo a transaction whose event was published"))
	}
	if !autovacuum {
		findings = append(findings, check.Warn("set autovacuum = on", "autovacuum is off, so the tables will only grow"))
	}
	return check.OrOK(findings, "durable commits, autovacuum on"), err
}

func (d *Driver) checkNotifications(ctx context.Context) ([]finding.Finding, error) {
	const check = examine.Check("notifications")
	var enabled, readsWAL bool
	err := d.transact(ctx, sqlOf(`
		SELECT tgenabled <> 'D' FROM pg_trigger WHERE tgrelid = $1::text::regclass AND tgname = $2::text`,
		d.names.of(eventsTable), d.names.apply("outbox_notify")).into(&enabled))
	if err != nil {
		return nil, err
	}
	// This query fails for a role that may not read outbox_relays. The check then assumes that the
	// relays read the events table, and so need notifications.
	_ = d.transact(ctx, sqlOf(`
		SELECT coalesce(bool_and(wants_wal) AND bool_or(streaming), `+debeziumEnabled+`)
		FROM public.outbox_relays WHERE expires_at > now()`).into(&readsWAL))
	if readsWAL {
		return []finding.Finding{check.OK("events are read from the WAL, which needs none")}, nil
	}
	if !enabled {
		cure := d.names.apply("unless that is meant, run ALTER TABLE public.outbox_events ENABLE TRIGGER outbox_notify")
		return []finding.Finding{check.Warn(cure, "the notify trigger is off, so events wait for the next poll")}, nil
	}
	conn, err := d.subscribe(ctx, func(string) {})
	if errors.Is(err, driver.ErrCannotListen) {
		return []finding.Finding{check.Warn("for less delay, connect relays to PostgreSQL directly, or lower --poll-interval",
			"%v, so events wait for the next poll", err)}, nil
	}
	if err != nil {
		return nil, err
	}
	return []finding.Finding{check.OK("LISTEN works")}, conn.Close(ctx)
}
