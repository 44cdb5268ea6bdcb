package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
)

// This file has the queries of a relay that reads the write-ahead log. Package walreader, which decodes
// the log, is apart so that other programs do not link a replication client.
//
// The log is not trusted. Say that a relay's floor, the sequence after which its scans start, is 10, and it
// has decoded the events 11 and 13. Before it sends them, [WALSession.Confirm] asks the table whether both
// are still there, unedited and not held (made to wait by a failure of their key), and whether there is an
// event 12 that the log has not brought. If there is, the relay scans the table instead.

// SQL expressions about logical replication.
const (
	// slotName is unique on the server, and the same for all relays of one outbox, so that they can
	// never have more than one slot keeping WAL on the disk.
	slotName = `format('%s_%s_%s', 'outbox', (SELECT oid FROM pg_database WHERE datname = current_database()), ` + eventsOID + `)`
	// slotLag is how many bytes of WAL a row of pg_replication_slots keeps on the disk.
	slotLag = `coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint`
	// publicationName is the name of a publication that has the events table's inserts, or empty.
	publicationName = `coalesce((SELECT min(pubname::text) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
		WHERE prrelid = ` + eventsOID + ` AND pubinsert), '')`
	anyStandbyCounts = `current_setting('synchronous_standby_names') LIKE '%*%'`
)

// ReplicationSetup is what a database offers for logical replication.
type ReplicationSetup struct {
	// Conn is a copy of the settings of the store's connections.
	Conn     *pgconn.Config
	TableOID uint32
	// Slot is the name that this outbox's slot has, or will have. Publication is empty if there is none.
	Slot, Publication  string
	Database, WALLevel string
	// FreeSlots counts this outbox's own slot as free.
	FreeSlots int
	// AnyStandbyCounts is set if synchronous_standby_names has a wildcard, which a relay's replication connection
	// would match too. PostgreSQL could then take the relay for a standby, and commit without a real one.
	AnyStandbyCounts bool
}

const replicationSetupSQL = `
	SELECT ` + eventsOID + `, ` + slotName + `, ` + publicationName + `,
	       current_database()::text, current_setting('wal_level'), ` + anyStandbyCounts + `,
	       current_setting('max_replication_slots')::integer
	       - (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> ` + slotName + `)`

// ReplicationSetup reads the server's settings, and changes nothing.
func (d *Driver) ReplicationSetup(ctx context.Context) (setup ReplicationSetup, err error) {
	if setup.Conn, err = d.pool.Config(ctx); err != nil {
		return setup, err
	}
	err = d.transact(ctx, sqlOf(replicationSetupSQL).into(&setup.TableOID, &setup.Slot, &setup.Publication,
		&setup.Database, &setup.WALLevel, &setup.AnyStandbyCounts, &setup.FreeSlots))
	return setup, err
}

// WALSession is a [driver.Session] that can also check what the log says against the table.
type WALSession struct{ *session }

// JoinForWAL is [Driver.Join] for a relay that reads the log. Of such relays, only the oldest gets
// shards (groups of keys to publish), and the others stand by.
func (d *Driver) JoinForWAL(ctx context.Context, member driver.Member) (WALSession, error) {
	joined, err := d.join(ctx, member, true)
	return WALSession{joined}, err
}

// StreamState says where a relay that should read the log gets its events.
type StreamState struct {
	Streaming bool
	// Reason says why it is not streaming.
	Reason string
}

// Observation is the outbox's slot and sequence at one moment.
type Observation struct {
	HasSlot          bool
	SlotLagBytes     int64
	AnyStandbyCounts bool
	Publication      string
	// LastDrawn is the highest sequence that any writer has drawn.
	LastDrawn int64
}

// Observe stores the relay's state for status reports, and looks at its slot.
func (s WALSession) Observe(ctx context.Context, state StreamState) (seen Observation, _ error) {
	var sample horizonSample
	storeState := sqlOf(`
		UPDATE public.outbox_relays SET streaming = $2::boolean, off_wal_because = $3::text
		WHERE token = $1::uuid AND (streaming, off_wal_because) <> ($2, $3)`, s.token, state.Streaming, state.Reason)
	err := s.transact(ctx, append(sample.statements(s.db.names), storeState,
		sqlOf(`SELECT `+anyStandbyCounts+`, `+publicationName).into(&seen.AnyStandbyCounts, &seen.Publication),
		sqlOf(`SELECT true, `+slotLag+` FROM pg_replication_slots WHERE slot_name = `+slotName).
			into(&seen.HasSlot, &seen.SlotLagBytes))...)
	if err != nil {
		// A status report must show the state even while the slot cannot be looked at.
		return seen, cmp.Or(s.transact(ctx, storeState), err)
	}
	seen.LastDrawn = sample.lastDrawn
	s.advanceHorizon(sample)
	return seen, nil
}

// Decoded is what the log has brought for one scan.
type Decoded struct {
	// Sequences are those of all the decoded events that the scan selects, up to Through.
	Sequences []int64
	Through   int64
	// SearchUnsettled widens Confirm's search of the table for events that the log has not brought. That search
	// usually stops at the new floor, which an open writer can keep low. With this set, it goes on to Through.
	SearchUnsettled bool
}

// Confirmation is what the table says of decoded events.
type Confirmation struct {
	// Page is what a scan would return, except that its records have only Ref, Shard and Attempts.
	driver.Page
	// Incomplete means that the table has events that the log has not brought, or newer versions
	// of some. The page must then not be used.
	Incomplete bool
}

// confirmSQL returns the events among the sequences $1 that a scan would return. Its last column is
// true if the event has been edited, or if any returned event's key has an older event above the
// floor $2 that is neither returned nor among the skipped sequences $3.
const confirmSQL = `
	WITH found AS MATERIALIZED (
		SELECT sequence, id, attempts, edited, aggregate_id, topic FROM public.outbox_events e
		WHERE sequence = ANY ((SELECT $1::bigint[])::bigint[]) AND ` + isScanned + ` ORDER BY sequence)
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

// missedSQL looks between the sequences $1 and $2 for an event that the log has not brought. The floor
// moves only over sequences that this has searched, so the log never decides what is pending.
const missedSQL = `
	SELECT true FROM public.outbox_events e
	WHERE sequence > (SELECT $1::bigint) AND sequence <= (SELECT $2::bigint) AND ` + isScanned + ` ORDER BY sequence LIMIT 1`

// Confirm does a scan's work for events that the caller has decoded, and reads no payload. If there are
// none, and no new sequences to search, it sends no query.
func (s WALSession) Confirm(ctx context.Context, scan driver.Scan, decoded Decoded) (Confirmation, error) {
	c := Confirmation{Page: driver.Page{Floor: max(scan.Floor, min(decoded.Through, s.horizon.settled))}}
	// A scan of the table is needed if the search would be longer than one read may be, or to tell the
	// relay to lower its floor, which it must when a long transaction that the floor has passed ends.
	if c.Floor > scan.Floor+s.scanSpan.window() || s.horizon.rewindTo != nil {
		c.Incomplete = true
		return c, nil
	}
	var statements []statement
	shards := shardBits(scan.Shards)
	if len(decoded.Sequences) > 0 {
		confirm := sqlOf(confirmSQL, decoded.Sequences, scan.Floor, scan.Skip, shards, scan.Topics, scan.Except)
		statements = append(statements, confirm.each(func(row pgx.Row) error {
			var record driver.Record
			var isDoubtful bool
			err := row.Scan(&record.Sequence, (*[16]byte)(&record.ID), &record.Shard, &record.Attempts, &isDoubtful)
			c.Records = append(c.Records, record)
			c.Incomplete = c.Incomplete || isDoubtful
			return err
		}))
	}
	searchThrough := c.Floor
	if decoded.SearchUnsettled {
		searchThrough = max(c.Floor, min(decoded.Through, s.lastDrawn))
	}
	if searchThrough > scan.Floor {
		known := slices.Concat(decoded.Sequences, scan.Skip)
		statements = append(statements,
			sqlOf(missedSQL, scan.Floor, searchThrough, known, shards, scan.Topics, scan.Except).into(&c.Incomplete))
	}
	if len(statements) == 0 {
		return c, nil
	}
	err := s.runRead(ctx, &s.scanSpan, statements...)
	c.Now = s.lastSeenAt
	c.Incomplete = c.Incomplete || s.horizon.rewindTo != nil
	return c, err
}
