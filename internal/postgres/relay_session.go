package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// A relay's session is a row in outbox_relays, named by a random token, and its leases are rows in outbox_leases that are
// deleted with that row. A lease gives it one of the 64 shards into which keys are split. Any relay deletes a row that has
// expired. A deleted token never returns, so a token that is still there has owned its shards without a break.
//
// That is how a relay which froze, and woke up after losing its shards, is stopped. Each of its reads
// ends by looking for the token, and is thrown away if that has gone. Each of its writes
// is conditional on the token, and so changes nothing.

// session is the [driver.Session] of a relay that reads the table.
type session struct {
	db    *Driver
	token string
	lease time.Duration
	// epoch is the one in which the session began.
	epoch serverEpoch
	// tableOID and sequenceOID identify the events table and its sequence.
	tableOID, sequenceOID uint32
	horizon               horizon
	// scanSpan and keySpan limit how many sequence numbers one Scan, and one ScanKeys, may cover.
	scanSpan, keySpan span
	// lastSeenAt is the database's time at the latest check that the session has lasted.
	lastSeenAt time.Time
	// lastDrawn is the highest sequence that had been drawn then.
	lastDrawn int64
}

// sessionIsLive is the condition for a session's write, with the token as $1. Its lock keeps
// other relays from ending the session until the write has committed.
const sessionIsLive = `EXISTS (SELECT FROM public.outbox_relays WHERE token = $1::uuid FOR KEY SHARE)`

// serverEpoch changes whenever the events' sequence may have gone back, which would put new events below
// the relay's floors, the sequences after which its scans start. The server's start time covers restarts
// and restores, and the sequence's file covers TRUNCATE RESTART IDENTITY.
//
// A crash that the postmaster survives changes neither. It ends the session by emptying outbox_relays, which is
// unlogged. Aurora keeps unlogged tables, so on Aurora the session ends only if it sees the sequence go back.
type serverEpoch struct {
	startedAt    time.Time
	sequenceFile pgtype.Uint32
}

const identifySQL = `
	SELECT ` + eventsOID + `, $1::text::regclass::oid, pg_postmaster_start_time(), pg_relation_filenode($1::text::regclass)`

// isLiveSQL gives a row if the session $2 is still there, with the epoch of the sequence $1.
const isLiveSQL = `
	SELECT pg_postmaster_start_time(), pg_relation_filenode($1::oid), (` + lastDrawnSQL + `), clock_timestamp()
	FROM public.outbox_relays WHERE token = $2::uuid`

// Join inserts the session's row.
func (d *Driver) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	joined, err := d.join(ctx, member, false)
	if err != nil {
		return nil, err
	}
	return joined, nil
}

func (d *Driver) join(ctx context.Context, member driver.Member, wantsWAL bool) (*session, error) {
	if err := d.CheckSchema(ctx); err != nil {
		return nil, err
	}
	logger := cmp.Or(member.Logger, slog.Default())
	d.pool.Advise(ctx, logger)
	if found := d.encodings.Load(); found.misreadsText() {
		logger.WarnContext(ctx, "outbox: text beyond ASCII may not be published as UTF-8",
			"client_encoding", found.client, "cure", clientEncodingCure)
	}
	s := &session{
		db: d, token: uuid.NewString(), lease: member.Lease,
		horizon: horizon{stragglers: map[string]int64{}}, scanSpan: newSpan(), keySpan: newSpan(),
	}
	var sample horizonSample
	err := d.transact(ctx, append(sample.statements(d.names),
		sqlOf(identifySQL, d.names.of(eventSequence)).
			into(&s.tableOID, &s.sequenceOID, &s.epoch.startedAt, &s.epoch.sequenceFile),
		sqlOf(`INSERT INTO public.outbox_relays (token, name, expires_at, wants_wal)
		       VALUES ($1::uuid, $2::text, clock_timestamp() + $3::float8 * interval '1 second', $4::boolean)`,
			s.token, member.Name, member.Lease.Seconds(), wantsWAL))...)
	if err != nil {
		return nil, err
	}
	s.lastDrawn = sample.lastDrawn
	s.advanceHorizon(sample)
	return s, nil
}

// transact runs statements on the session's behalf. It returns [driver.ErrLeaseLost] if the session is over.
func (s *session) transact(ctx context.Context, statements ...statement) error {
	return s.whileLive(ctx, s.db.transact, append([]statement{indexesOnly}, statements...))
}

// whileLive runs statements and then, in the same transaction, checks that the session has lasted.
// So whatever they read was read while the session owned its shards.
func (s *session) whileLive(
	ctx context.Context, transact func(context.Context, ...statement) error, statements []statement,
) error {
	var epoch serverEpoch // It stays empty if the token has gone.
	var lastDrawn int64
	check := sqlOf(isLiveSQL, s.sequenceOID, s.token).into(&epoch.startedAt, &epoch.sequenceFile, &lastDrawn, &s.lastSeenAt)
	switch err := transact(ctx, append(statements, check)...); {
	case err != nil:
		return err
	case !epoch.startedAt.Equal(s.epoch.startedAt) || epoch.sequenceFile != s.epoch.sequenceFile:
		return driver.ErrLeaseLost
	case lastDrawn < s.lastDrawn:
		return fmt.Errorf("%w: the sequence went back from %d to %d", driver.ErrLeaseLost, s.lastDrawn, lastDrawn)
	}
	s.lastDrawn = lastDrawn
	return nil
}

// isStandbyRelay holds for each relay that wants to read the WAL, apart from the oldest. These
// relays stand by and own no shards, since every reader would have to decode the whole WAL.
const isStandbyRelay = `(wants_wal AND token <> (
	SELECT token FROM public.outbox_relays WHERE wants_wal ORDER BY started_at, token LIMIT 1))`

// fairShare is how many of the 64 shards the relay $1 should own. A relay that stands by gets none. Among
// the others, those with the lowest tokens take the remainder: three relays get 22, 21 and 21.
const fairShare = `(
	SELECT CASE WHEN bool_or(token = $1::uuid) THEN (64 + count(*) FILTER (WHERE token > $1::uuid)) / count(*) ELSE 0 END
	FROM public.outbox_relays WHERE NOT ` + isStandbyRelay + `)`

const endExpiredSessionsSQL = `
	DELETE FROM public.outbox_relays WHERE token IN (
		SELECT token FROM public.outbox_relays WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED)`

// claimShardsSQL takes free shards in rising order, so that two relays which claim at once cannot deadlock.
const claimShardsSQL = `
	INSERT INTO public.outbox_leases (shard, relay)
	SELECT shard, $1::uuid FROM generate_series(0, 63) WITH ORDINALITY AS every(shard, place)
	WHERE shard NOT IN (SELECT shard FROM public.outbox_leases) AND ` + sessionIsLive + `
	ORDER BY place
	LIMIT greatest(0, ` + fairShare + ` - (SELECT count(*) FROM public.outbox_leases WHERE relay = $1::uuid))
	ON CONFLICT DO NOTHING`

// extension moves the session's expiry a whole lease ahead. It gives a row if the session has lasted.
func (s *session) extension() statement {
	return sqlOf(`UPDATE public.outbox_relays SET expires_at = clock_timestamp() + $2::float8 * interval '1 second'
	              WHERE token = $1::uuid RETURNING true`, s.token, s.lease.Seconds())
}

// Extend runs beside the session's other calls, so it uses none of the fields that they change.
func (s *session) Extend(ctx context.Context) error {
	var lasted bool
	if err := s.db.transact(ctx, s.extension().into(&lasted)); err != nil || lasted {
		return err
	}
	return driver.ErrLeaseLost
}

func (s *session) Renew(ctx context.Context) (driver.Share, error) {
	var share driver.Share
	var owned []int
	err := s.transact(ctx,
		s.extension(),
		sqlOf(endExpiredSessionsSQL),
		sqlOf(claimShardsSQL, s.token),
		sqlOf(`SELECT `+fairShare, s.token).into(&share.Fair),
		sqlOf(`SELECT shard FROM public.outbox_leases WHERE relay = $1::uuid`, s.token).each(collectColumn(&owned)))
	for _, shard := range owned {
		share.Owned |= driver.Only(shard)
	}
	return share, err
}

func (s *session) HandOver(ctx context.Context, shards driver.Shards) error {
	return s.transact(ctx, sqlOf(`
		DELETE FROM public.outbox_leases WHERE relay = $1::uuid AND ($2::bigint >> shard) & 1 = 1 AND `+sessionIsLive,
		s.token, shardBits(shards)))
}

func (s *session) Report(ctx context.Context, report driver.Report) error {
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return s.transact(ctx, sqlOf(`UPDATE public.outbox_relays SET report = $2::text::json WHERE token = $1::uuid`,
		s.token, s.db.fitToEncoding(string(encoded))))
}

func (s *session) Leave(ctx context.Context) error {
	return s.db.transact(ctx, sqlOf(`DELETE FROM public.outbox_relays WHERE token = $1::uuid`, s.token))
}

func shardBits(shards driver.Shards) int64 {
	return int64(shards) //nolint:gosec // The same 64 bits; PostgreSQL has no unsigned type.
}
