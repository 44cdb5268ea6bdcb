package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/replication"
)

const (
	// eventsOID names the table without a string, in which a schema's name would need escaping.
	eventsOID = `(SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::public.outbox_events))`
	// slotName is unique on the server, and one for each outbox, so that its slots cannot add up.
	slotName    = `format('%s_%s_%s', 'outbox', (SELECT oid FROM pg_database WHERE datname = current_database()), ` + eventsOID + `)`
	slotLag     = `coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint`
	publication = `coalesce((SELECT min(pubname::text) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
		WHERE prrelid = ` + eventsOID + ` AND pubinsert), '')`
	anyStandbyCounts = `current_setting('synchronous_standby_names') LIKE '%*%'`
)

func (r inner) Describe(ctx context.Context) (server replication.Server, _ error) {
	var err error
	if server.Conn, err = r.store.pool.Config(ctx); err != nil {
		return server, err
	}
	err = r.store.transact(ctx, sqlOf(`
			SELECT `+eventsOID+`, `+slotName+`, `+publication+`,
			       current_database()::text, current_setting('wal_level'), `+anyStandbyCounts+`,
			       current_setting('max_replication_slots')::integer - (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> `+slotName+`)`).
		into(&server.TableOID, &server.Slot, &server.Publication, &server.Database, &server.WALLevel, &server.AnyStandbyCounts, &server.FreeSlots))
	return server, err
}

func (r inner) JoinForLog(ctx context.Context, member driver.Member) (replication.Session, error) {
	return r.join(ctx, member, true)
}

func (s *session) Observe(ctx context.Context, state replication.State) (seen replication.Observation, _ error) {
	var sample horizonSample
	report := sqlOf(`UPDATE public.outbox_relays SET streaming = $2::boolean, off_wal_because = $3::text
	                 WHERE token = $1::uuid AND (streaming, off_wal_because) <> ($2, $3)`, s.token, state.Streaming, state.Reason)
	err := s.transact(ctx, append(sample.statements(s.store), report,
		sqlOf(`SELECT `+anyStandbyCounts+`, `+publication).into(&seen.AnyStandbyCounts, &seen.Publication),
		sqlOf(`SELECT true, `+slotLag+` FROM pg_replication_slots WHERE slot_name = `+slotName).into(&seen.HasSlot, &seen.SlotLagBytes))...)
	if err != nil {
		// The state must show even while the look fails.
		return seen, cmp.Or(s.transact(ctx, report), err)
	}
	seen.LastDrawn = sample.lastDrawn
	return seen, s.advanceHorizon(sample)
}

// confirmSQL returns those of the sequences $1 that a scan would, and whether each has been
// edited, or any of their keys has an older event that is neither among them nor skipped.
const confirmSQL = `
	WITH found AS MATERIALIZED (
		SELECT sequence, id, attempts, edited, aggregate_id, topic FROM public.outbox_events e
		WHERE sequence = ANY ((SELECT $1::bigint[])::bigint[]) AND ` + scanned + ` ORDER BY sequence)
	SELECT sequence, id, hashtext(aggregate_id) & 63, attempts, edited IS TRUE OR EXISTS (
		SELECT FROM (SELECT aggregate_id, topic, max(sequence) AS last FROM found GROUP BY 1, 2) k, LATERAL (
			SELECT FROM public.outbox_events e
			WHERE (hashtext(e.aggregate_id), e.sequence) > (hashtext(k.aggregate_id), $2::bigint)
			  AND (hashtext(e.aggregate_id), e.sequence) < (hashtext(k.aggregate_id), k.last) AND e.dead_at IS NULL
			  AND hashtext(e.aggregate_id) <= hashtext(k.aggregate_id)
			  AND (e.aggregate_id = k.aggregate_id AND e.topic = k.topic) IS TRUE
			  AND e.sequence NOT IN (SELECT unnest($3::bigint[]) UNION ALL SELECT sequence FROM found)
			ORDER BY hashtext(e.aggregate_id), e.sequence LIMIT 1) older)
	FROM found`

// missedSQL looks between two sequences for an event that the log has not brought. The
// floor moves only over what it has cleared, so the log never decides what is owed.
const missedSQL = `
	SELECT true FROM public.outbox_events e
	WHERE sequence > (SELECT $1::bigint) AND sequence <= (SELECT $2::bigint) AND ` + scanned + ` ORDER BY sequence LIMIT 1`

func (s *session) Confirm(ctx context.Context, scan driver.Scan, claim replication.Claim) (replication.Confirmation, error) {
	c := replication.Confirmation{Page: driver.Page{Floor: max(scan.Floor, min(claim.Through, s.horizon.settled))}}
	// Only a scan of the table passes a rewind on, so one that is owed makes the log's answer incomplete.
	if c.Incomplete = c.Floor > scan.Floor+s.scanSpan.window() || s.horizon.rewindTo != nil; c.Incomplete {
		return c, nil
	}
	var statements []statement
	if len(claim.Sequences) > 0 {
		statements = append(statements, sqlOf(confirmSQL, claim.Sequences, scan.Floor, scan.Skip, shardBits(scan.Shards), scan.Topics, scan.Except).
			each(func(row pgx.Row) error {
				var r driver.Record
				var doubtful bool
				err := row.Scan(&r.Sequence, (*[16]byte)(&r.ID), &r.Shard, &r.Attempts, &doubtful)
				c.Records, c.Incomplete = append(c.Records, r), c.Incomplete || doubtful
				return err
			}))
	}
	searched := c.Floor
	if claim.SearchUnsettled {
		searched = min(claim.Through, s.horizon.lastDrawn)
	}
	if searched > scan.Floor {
		known := slices.Concat(claim.Sequences, scan.Skip)
		statements = append(statements, sqlOf(missedSQL, scan.Floor, searched, known, shardBits(scan.Shards), scan.Topics, scan.Except).into(&c.Incomplete))
	}
	if len(statements) == 0 {
		return c, nil
	}
	err := s.runRead(ctx, &s.scanSpan, statements...)
	c.Now, c.Incomplete = s.lastSeenAt, c.Incomplete || s.horizon.rewindTo != nil
	return c, err
}
