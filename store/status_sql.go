package store

// backlogSQL hops through the topic index to each topic's first event. It counts up
// to 200,000 events in all, and samples about 2,000 pages for the topics with more.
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
	SELECT topic, CASE WHEN c.pending > most THEN greatest(c.pending, s.pending) ELSE c.pending END, c.pending > most AND share < 1,
	       CASE WHEN isfinite(queued_at) THEN greatest(extract(epoch FROM clock_timestamp() - queued_at), 0) ELSE 0 END::float8
	FROM counted c LEFT JOIN sampled s USING (topic), limits`

// failingEvents are the dead letters, and the events that wait for another try.
const failingEvents = `(
	SELECT topic, event_type, attempts, last_error, true AS dead FROM public.outbox_events WHERE dead_at IS NOT NULL
	UNION ALL
	SELECT e.* FROM public.outbox_holds h, LATERAL (
		SELECT topic, event_type, attempts, last_error, false FROM public.outbox_events
		WHERE sequence = h.sequence AND (dead_at IS NULL AND last_error IS NOT NULL) IS TRUE OFFSET 0) e
	WHERE h.due_at < 'infinity') AS failing`

const troubleSQL = `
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

const relaysSQL = `
	SELECT name, started_at, ARRAY(SELECT shard FROM public.outbox_leases WHERE relay = token ORDER BY shard), coalesce(report::text, '{}'),
	       CASE WHEN ` + standsBy + ` THEN 'standby' WHEN streaming THEN 'wal' ELSE 'table' END,
	       CASE WHEN ` + standsBy + ` THEN '' ELSE off_wal_because END
	FROM public.outbox_relays WHERE expires_at > clock_timestamp() ORDER BY name, started_at`

const consumersSQL = `
	SELECT consumer, topic, count(dead_at), count(due_at), coalesce(max(last_error), '') FROM (
		SELECT consumer, topic, dead_at, due_at, last_error FROM public.outbox_parked WHERE dead_at IS NOT NULL
		UNION ALL
		(SELECT consumer, topic, dead_at, due_at, last_error FROM public.outbox_parked WHERE holds_key AND dead_at IS NULL LIMIT 200000)) AS parked
	GROUP BY 1, 2 ORDER BY 1, 2`

const slotsSQL = `
	SELECT slot_name::text, active, temporary, ` + slotLag + ` FROM pg_replication_slots WHERE database = current_database() ORDER BY 1`
