package postgres

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
)

// Overview reads the consumers' reports apart from the rest, since a role may lack the grant for them.
func (d *Driver) Overview(ctx context.Context) (driver.Overview, error) {
	var o driver.Overview
	settings := indexesOnly
	if d.isTenant { // One whose tables are locked must not hold up a report on them all.
		settings = sqlOf(pinPlans + ", set_config('lock_timeout', '250ms', true)")
	}
	err := d.transact(ctx, settings,
		sqlOf(backlogSQL, d.names.of(eventsTable)).each(collect(&o.Backlogs, func(b *driver.Backlog) []any {
			return []any{&b.Topic, &b.Pending, &b.Estimated, &b.OldestAgeSeconds}
		})),
		sqlOf(failuresSQL).each(collect(&o.Failures, func(f *driver.TopicFailures) []any {
			return []any{&f.Topic, &f.Dead, &f.HeldKeys, &f.LastError}
		})),
		sqlOf(scheduledCountSQL, d.names.of(scheduledTable)).
			into(&o.Scheduled.Waiting, &o.Scheduled.Overdue, &o.Scheduled.Estimated, &o.Scheduled.OverdueSeconds),
		sqlOf(retriesSQL).each(collect(&o.Retries, func(r *driver.RetryCount) []any {
			return []any{&r.Topic, &r.Type, &r.Events, &r.Attempts}
		})),
		sqlOf(consumersSQL).each(collect(&o.Consumers, func(c *driver.ParkedCount) []any {
			return []any{&c.Consumer, &c.Topic, &c.Dead, &c.Waiting, &c.LastError}
		})),
		sqlOf(slotsSQL).each(collect(&o.Slots, func(s *driver.Slot) []any {
			return []any{&s.Name, &s.Active, &s.Temporary, &s.LagBytes}
		})),
		sqlOf("SELECT "+debeziumEnabled).into(&o.Debezium),
		sqlOf(relaysSQL).each(func(row pgx.Row) error {
			relay, err := scanRelay(row)
			o.Relays = append(o.Relays, relay)
			return err
		}))
	if err != nil {
		return o, err
	}
	o.Subscriptions, err = d.reportingSubscriptions(ctx)
	return o, err
}

func scanRelay(row pgx.Row) (relay driver.LiveRelay, _ error) {
	var report []byte
	if err := row.Scan(&relay.Name, &relay.StartedAt, &relay.Shards, &report, &relay.Source, &relay.OffWALBecause); err != nil {
		return relay, err
	}
	err := json.Unmarshal(report, &relay.Report)
	return relay, err
}

// backlogSQL hops through the topic index to each topic's first event. It counts up
// to 200,000 events, shared evenly among the topics. For a topic that has more than its share, it
// estimates the number from a sample of about 2,000 of the pages of the table $1.
const backlogSQL = `
	WITH RECURSIVE firsts AS (
		(SELECT topic, coalesce(replayed_at, created_at) AS queued_at FROM public.outbox_events
		 WHERE dead_at IS NULL ORDER BY topic, sequence LIMIT 1)
		UNION ALL
		SELECT next.* FROM firsts, LATERAL (
			SELECT topic, coalesce(replayed_at, created_at) FROM public.outbox_events
			WHERE dead_at IS NULL AND topic > firsts.topic ORDER BY topic, sequence LIMIT 1) next
	), limits AS (
		SELECT greatest(200000 / greatest(count(*), 1), 200) AS most,
		       least(1, 2000.0 * 8192 / greatest(pg_relation_size($1::text::regclass), 1)) AS share
		FROM firsts
	), counted AS MATERIALIZED (
		SELECT topic, queued_at, (
			SELECT count(*) FROM (
				SELECT FROM public.outbox_events
				WHERE dead_at IS NULL AND topic >= firsts.topic AND topic <= firsts.topic
				ORDER BY topic, sequence LIMIT most + 1) AS some_of_them) AS pending
		FROM firsts, limits
	), sampled AS MATERIALIZED (
		SELECT topic, (count(*) / (SELECT share FROM limits))::bigint AS pending
		FROM public.outbox_events TABLESAMPLE SYSTEM ((SELECT 100 * share FROM limits))
		WHERE dead_at IS NULL AND EXISTS (SELECT FROM counted, limits WHERE pending > most) GROUP BY topic
	)
	SELECT topic, CASE WHEN c.pending > most THEN greatest(c.pending, s.pending) ELSE c.pending END,
	       c.pending > most AND share < 1,
	       CASE WHEN isfinite(queued_at) THEN greatest(extract(epoch FROM clock_timestamp() - queued_at), 0) ELSE 0 END::float8
	FROM counted c LEFT JOIN sampled s USING (topic), limits`

// scheduledCountSQL counts up to 200,000 events, earliest first. If there are more, it estimates their
// number from a sample of about 2,000 of the pages of the table $1.
const scheduledCountSQL = `
	WITH counted AS MATERIALIZED (
		SELECT count(*) AS events, count(*) FILTER (WHERE deliver_at <= now()) AS overdue
		FROM (SELECT deliver_at FROM public.outbox_scheduled ORDER BY deliver_at, number LIMIT 200001) AS earliest
	), sample AS (
		SELECT least(1, 2000.0 * 8192 / greatest(pg_relation_size($1::text::regclass), 1)) AS share
	), sampled AS MATERIALIZED (
		SELECT (count(*) / (SELECT share FROM sample))::bigint AS events,
		       (count(*) FILTER (WHERE deliver_at <= now()) / (SELECT share FROM sample))::bigint AS overdue
		FROM public.outbox_scheduled TABLESAMPLE SYSTEM ((SELECT 100 * share FROM sample))
		WHERE (SELECT events > 200000 FROM counted)
	)
	SELECT greatest(c.events, s.events), CASE WHEN c.overdue > 200000 THEN greatest(c.overdue, s.overdue) ELSE c.overdue END,
	       c.events > 200000 AND share < 1,
	       coalesce((SELECT greatest(extract(epoch FROM now() - greatest(deliver_at, scheduled_at)), 0)
	                 FROM public.outbox_scheduled WHERE deliver_at <= now() ORDER BY deliver_at, number LIMIT 1), 0)::float8
	FROM counted c, sampled s, sample`

// failingEvents is a subquery for the dead letters, and the events that wait for another try.
const failingEvents = `(
	SELECT topic, event_type, attempts, last_error, true AS dead FROM public.outbox_events WHERE dead_at IS NOT NULL
	UNION ALL
	SELECT e.* FROM public.outbox_holds h, LATERAL (
		SELECT topic, event_type, attempts, last_error, false FROM public.outbox_events
		WHERE sequence = h.sequence AND (dead_at IS NULL AND last_error IS NOT NULL) IS TRUE OFFSET 0) e
	WHERE h.due_at < 'infinity') AS failing`

// failuresSQL counts each topic's dead letters and held keys, which are the aggregates whose events must wait. A key is held by
// an event that waits for another try, or by a dead letter, in which case its row in outbox_holds has due_at = 'infinity'.
const failuresSQL = `
	SELECT topic, sum(dead)::bigint, sum(held)::bigint, coalesce(max(last_error), '') FROM (
		SELECT topic, dead::integer, (NOT dead)::integer AS held, last_error FROM ` + failingEvents + `
		UNION ALL
		SELECT topic, 0, 1, NULL FROM public.outbox_holds WHERE due_at = 'infinity') AS trouble
	GROUP BY topic`

const retriesSQL = `
	SELECT topic, event_type, count(*), sum(attempts)::bigint FROM (
		SELECT topic, event_type, attempts FROM ` + failingEvents + ` WHERE attempts > 0
		UNION ALL
		(SELECT topic, event_type, attempts FROM public.outbox_history
		 WHERE attempts > 0 AND finished_at > now() - interval '1 day' ORDER BY finished_at DESC LIMIT 50000)) AS retried
	GROUP BY 1, 2 ORDER BY 4 DESC, 1, 2 LIMIT 10`

// relaysSQL also lists, as idle, the relays of many tenants that watch this outbox and have no session in it.
const relaysSQL = `
	SELECT name, started_at, ARRAY(SELECT shard FROM public.outbox_leases WHERE relay = token ORDER BY shard),
	       coalesce(report::text, '{}'),
	       CASE WHEN ` + isStandbyRelay + ` THEN 'standby' WHEN streaming THEN 'wal' ELSE 'table' END,
	       CASE WHEN ` + isStandbyRelay + ` THEN '' ELSE off_wal_because END
	FROM public.outbox_relays WHERE expires_at > now()
	UNION ALL
	SELECT name, started_at, '{}', report::text, '` + driver.IdleSource + `', '' FROM public.outbox_watchers
	WHERE expires_at > now() AND name NOT IN (SELECT name FROM public.outbox_relays WHERE expires_at > now())
	ORDER BY name, started_at`

const consumersSQL = `
	SELECT consumer, topic, count(dead_at), count(due_at), coalesce(max(last_error), '') FROM (
		SELECT consumer, topic, dead_at, due_at, last_error FROM public.outbox_parked WHERE dead_at IS NOT NULL
		UNION ALL
		(SELECT consumer, topic, dead_at, due_at, last_error FROM public.outbox_parked
		 WHERE holds_key AND dead_at IS NULL LIMIT 200000)) AS parked
	GROUP BY 1, 2 ORDER BY 1, 2`

const slotsSQL = `
	SELECT slot_name::text, active, temporary, ` + slotLag + ` FROM pg_replication_slots
	WHERE database = current_database() ORDER BY 1`
