package store

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/replication"
)

// session is a row in the relays table, and the leases that hang on it. A row that
// has been deleted never returns, so a token that is still there has owned its
// shards without a break.
type session struct {
	store *Store
	token string
	lease time.Duration
	// incarnation changes whenever the sequence might have gone back.
	incarnation string
	horizon     horizon
	// scanSpan limits Scan, and keySpan ScanKeys.
	scanSpan, keySpan span
	// lastSeenAt is the database's time at the last call.
	lastSeenAt time.Time
}

// stillOurs guards a write, with the token as $1. Its lock keeps the session from
// being ended until the write has committed.
const stillOurs = `EXISTS (SELECT FROM public.outbox_relays WHERE token = $1::uuid FOR KEY SHARE)`

// The start time covers restarts and restores, and the file node covers TRUNCATE
// RESTART IDENTITY. A crash that the postmaster survives empties the relays table, except on
// Aurora, which keeps unlogged tables. There only a sample that sees the sequence go back ends the session.
const incarnationSQL = `extract(epoch FROM pg_postmaster_start_time()) || '/' || pg_relation_filenode($1::text::regclass)`

func (r inner) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	return r.join(ctx, member, false)
}

func (r inner) join(ctx context.Context, member driver.Member, wantsWAL bool) (replication.Session, error) {
	if err := r.store.CheckSchema(ctx); err != nil {
		return nil, err
	}
	logger := cmp.Or(member.Logger, slog.Default())
	r.store.pool.Advise(ctx, logger)
	if found := r.store.encodings.Load(); found.misreadsText() {
		logger.WarnContext(ctx, "outbox: text beyond ASCII may not be published as UTF-8",
			"client_encoding", found.client, "cure", clientEncodingCure)
	}
	s := &session{
		store: r.store, token: uuid.NewString(), lease: member.Lease,
		horizon: horizon{stragglers: map[string]int64{}}, scanSpan: newSpan(), keySpan: newSpan(),
	}
	var sample horizonSample
	err := r.store.transact(ctx, append(sample.statements(r.store),
		sqlOf(`SELECT `+incarnationSQL, s.sequenceName()).into(&s.incarnation),
		sqlOf(`INSERT INTO public.outbox_relays (token, name, expires_at, wants_wal)
		       VALUES ($1::uuid, $2::text, clock_timestamp() + $3::float8 * interval '1 second', $4::boolean)`,
			s.token, member.Name, member.Lease.Seconds(), wantsWAL))...)
	if err != nil {
		return nil, err
	}
	return s, s.advanceHorizon(sample)
}

func (s *session) sequenceName() string { return s.store.names.apply("public.outbox_sequence") }

func (s *session) transact(ctx context.Context, statements ...statement) error {
	return s.asOwner(ctx, s.store.transact, append([]statement{indexesOnly}, statements...))
}

// runRead runs statements that read events, and fits the span to the time that they took. It
// moves the horizon on afterwards, if that is due, which may call for a rewind.
func (s *session) runRead(ctx context.Context, reach *span, statements ...statement) error {
	var sample horizonSample
	sampling := s.horizon.due()
	if sampling {
		statements = append(statements, sample.statements(s.store)...)
	}
	began := time.Now()
	err := s.asOwner(ctx, s.store.transactOften, statements)
	reach.adjust(time.Since(began), err)
	if err != nil || !sampling {
		return err
	}
	return s.advanceHorizon(sample)
}

// advanceHorizon keeps the unsettled numbers well within a scan's window, so that a scan
// from the floor reaches the newest events.
func (s *session) advanceHorizon(sample horizonSample) error {
	return s.horizon.advance(sample, s.scanSpan.window()/2)
}

// asOwner runs statements and then checks that the session has lasted, so that
// what they read was read as the owner.
func (s *session) asOwner(ctx context.Context, transact func(context.Context, ...statement) error, statements []statement) error {
	var incarnation string
	check := sqlOf(`SELECT `+incarnationSQL+`, clock_timestamp() FROM public.outbox_relays WHERE token = $2::uuid`, s.sequenceName(), s.token)
	if err := transact(ctx, append(statements, check.into(&incarnation, &s.lastSeenAt))...); err != nil {
		return err
	}
	if incarnation != s.incarnation {
		return driver.ErrLeaseLost
	}
	return nil
}

// standsBy holds for the relays that want the WAL, but for the oldest: each would decode all of it.
const standsBy = `(wants_wal AND token <> (SELECT token FROM public.outbox_relays WHERE wants_wal ORDER BY started_at, token LIMIT 1))`

// fairShare spreads 64 shards over the other relays. Those with the lowest tokens take the remainder.
const fairShare = `(SELECT CASE WHEN bool_or(token = $1::uuid) THEN (64 + count(*) FILTER (WHERE token > $1::uuid)) / count(*) ELSE 0 END
	FROM public.outbox_relays WHERE NOT ` + standsBy + `)`

// extension moves the session's expiry a whole lease ahead. It gives a row if the session has lasted.
func (s *session) extension() statement {
	return sqlOf(`UPDATE public.outbox_relays SET expires_at = clock_timestamp() + $2::float8 * interval '1 second'
	              WHERE token = $1::uuid RETURNING true`, s.token, s.lease.Seconds())
}

// Extend runs beside the session's other calls, so it uses none of the fields that they change.
func (s *session) Extend(ctx context.Context) error {
	var lasted bool
	if err := s.store.transact(ctx, s.extension().into(&lasted)); err != nil || lasted {
		return err
	}
	return driver.ErrLeaseLost
}

func (s *session) Renew(ctx context.Context) (driver.Share, error) {
	var share driver.Share
	err := s.transact(ctx,
		s.extension(),
		sqlOf(`DELETE FROM public.outbox_relays WHERE token IN (
		           SELECT token FROM public.outbox_relays WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED)`),
		sqlOf(`INSERT INTO public.outbox_leases (shard, relay)
		       SELECT shard, $1::uuid FROM generate_series(0, 63) WITH ORDINALITY AS every(shard, place)
		       WHERE shard NOT IN (SELECT shard FROM public.outbox_leases) AND `+stillOurs+`
		       ORDER BY place
		       LIMIT greatest(0, `+fairShare+` - (SELECT count(*) FROM public.outbox_leases WHERE relay = $1::uuid))
		       ON CONFLICT DO NOTHING`, s.token),
		sqlOf(`SELECT `+fairShare, s.token).into(&share.Fair),
		sqlOf(`SELECT shard FROM public.outbox_leases WHERE relay = $1::uuid`, s.token).each(func(row pgx.Row) error {
			var shard int
			err := row.Scan(&shard)
			share.Owned |= driver.Only(shard)
			return err
		}))
	return share, err
}

func (s *session) HandOver(ctx context.Context, shards driver.Shards) error {
	return s.transact(ctx, sqlOf(`
		DELETE FROM public.outbox_leases WHERE relay = $1::uuid AND ($2::bigint >> shard) & 1 = 1 AND `+stillOurs,
		s.token, shardBits(shards)))
}

func (s *session) Report(ctx context.Context, report driver.Report) error {
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return s.transact(ctx, sqlOf(`UPDATE public.outbox_relays SET report = $2::text::json WHERE token = $1::uuid`,
		s.token, s.store.storable(string(encoded))))
}

func (s *session) Leave(ctx context.Context) error {
	return s.store.transact(ctx, sqlOf(`DELETE FROM public.outbox_relays WHERE token = $1::uuid`, s.token))
}

func shardBits(shards driver.Shards) int64 {
	return int64(shards) //nolint:gosec // The same 64 bits; PostgreSQL has no unsigned type.
}
