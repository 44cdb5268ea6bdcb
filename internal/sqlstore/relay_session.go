package sqlstore

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// A relay's session is a row in outbox_relays, named by a random token, which lists the shards (groups of keys) that the relay
// owns. Any relay deletes a row that has expired. A deleted token never returns, so a token that is
// still there has owned its shards without a break.
//
// That is how a relay which froze, and woke up after losing its shards, is stopped. Each of its reads ends by looking for the
// token, and is thrown away if that has gone. Each of its writes begins by locking the token's row.

// session is the [driver.Session] of a relay.
type session struct {
	db    *Driver
	token uuid.UUID
	lease time.Duration
	// isOwn is the condition for the session's row.
	isOwn   string
	horizon Horizon
	// lastSeenAt is the database's time at the latest check that the session has lasted.
	lastSeenAt time.Time
	// holdsCheckedTo is the sequence after which [session.freeStrandedKeys] goes on.
	holdsCheckedTo int64
}

// Join inserts the session's row.
func (d *Driver) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	if err := d.CheckSchema(ctx); err != nil {
		return nil, err
	}
	d.advise(ctx, cmp.Or(member.Logger, slog.Default()))
	s := &session{db: d, token: uuid.New(), lease: member.Lease}
	s.isOwn = "token = " + idLiteral(s.token)
	var err error
	if s.horizon, err = read(ctx, d, func(c Conn) (Horizon, error) { return d.engine.NewHorizon(ctx, c) }); err != nil {
		return nil, err
	}
	clock := d.engine.Clock()
	_, err = d.write(ctx, fmt.Sprintf("INSERT INTO outbox_relays (token, name, started_at, expires_at) VALUES (%s, %s, %s, %s)",
		idLiteral(s.token), d.syntax.Text(member.Name), clock(0), clock(s.lease)))
	if err != nil {
		return nil, err
	}
	return s, nil
}

// advise logs the engine's cautions, once. If the database cannot be asked, a later call tries again.
func (d *Driver) advise(ctx context.Context, logger *slog.Logger) {
	if d.hasAdvised.Load() {
		return
	}
	cautions, err := read(ctx, d, func(c Conn) ([]Caution, error) { return d.engine.Cautions(ctx, c) })
	if err != nil || d.hasAdvised.Swap(true) {
		return
	}
	for _, caution := range cautions {
		logger.WarnContext(ctx, "outbox: "+caution.Summary, "cure", caution.Cure)
	}
}

// whileLive runs a read and then checks that the session has lasted. So whatever it read was read while the session
// owned its shards. All of it is on one connection, since after a failover a pool can lead to two servers.
func (s *session) whileLive(ctx context.Context, query func(Conn) error) error {
	return s.db.Use(ctx, func(c Conn) error {
		if err := query(c); err != nil {
			return err
		}
		found, err := c.One(ctx, "SELECT "+asText(s.db.now())+" FROM outbox_relays WHERE "+s.isOwn, timeInto(&s.lastSeenAt))
		if err != nil || !found {
			return cmp.Or(err, driver.ErrLeaseLost)
		}
		return s.horizon.Advance(ctx, c)
	})
}

// transact runs body in a transaction. If this process freezes meanwhile, the server ends that before the lease is up.
func (s *session) transact(ctx context.Context, body func(Conn) error) error {
	return s.db.useToWrite(ctx, func(c Conn) error {
		return s.db.engine.Transact(ctx, c, min(s.lease/2, idleLimit), func() error { return body(c) })
	})
}

// transactWhileLive fails if the session has ended. It locks the session's row, so that nobody ends it before the commit.
func (s *session) transactWhileLive(ctx context.Context, body func(Conn) error) error {
	return s.transact(ctx, func(c Conn) error {
		found, err := c.One(ctx, "SELECT 1 FROM outbox_relays WHERE "+s.isOwn+" "+s.db.syntax.ForUpdate, new(int))
		if err != nil || !found {
			return cmp.Or(err, driver.ErrLeaseLost)
		}
		return body(c)
	})
}

// update changes the session's row with the assignments of a SET clause. It uses none of the fields that other calls change.
func (s *session) update(ctx context.Context, assignments string, args ...any) error {
	changed, err := s.db.write(ctx, "UPDATE outbox_relays SET "+assignments+" WHERE "+s.isOwn, args...)
	if err != nil || changed > 0 {
		return err
	}
	// MySQL does not count a row that stays as it was.
	if rows, err := s.db.count(ctx, table{name: "outbox_relays"}, s.isOwn); err != nil || rows > 0 {
		return err
	}
	return driver.ErrLeaseLost
}

func (s *session) Extend(ctx context.Context) error {
	return s.update(ctx, "expires_at = "+s.db.engine.Clock()(s.lease))
}

func (s *session) Report(ctx context.Context, report driver.Report) error {
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	return s.update(ctx, "report = ?", string(encoded))
}

func (s *session) Leave(ctx context.Context) error {
	_, err := s.db.write(ctx, "DELETE FROM outbox_relays WHERE "+s.isOwn)
	return err
}

// Renew takes no lock on other relays' rows, unless one has expired or there are shards to claim.
func (s *session) Renew(ctx context.Context) (driver.Share, error) {
	if err := s.Extend(ctx); err != nil {
		return driver.Share{}, err
	}
	var relays roster
	err := s.whileLive(ctx, func(c Conn) (err error) {
		relays, err = s.db.readRoster(ctx, c)
		return err
	})
	if err != nil {
		return driver.Share{}, err
	}
	if share, gains := relays.shareOf(s.token, s.db.Dialect()); !gains && !slices.ContainsFunc(relays, relayRow.hasExpired) {
		return share, nil
	}
	return s.claim(ctx)
}

// claim ends the sessions that have expired, and takes free shards.
func (s *session) claim(ctx context.Context) (share driver.Share, _ error) {
	err := s.transact(ctx, func(c Conn) error {
		// Every claim locks every row, so claims take turns. The roster is read by a later statement,
		// since this one misses a relay that joins and claims while it waits.
		lockAll := "SELECT token FROM outbox_relays ORDER BY token " + s.db.syntax.ForUpdate
		if _, err := Column[string](ctx, c, lockAll); err != nil {
			return err
		}
		if err := c.Exec(ctx, "DELETE FROM outbox_relays WHERE NOT "+s.isOwn+" AND expires_at < "+s.db.now()); err != nil {
			return err
		}
		relays, err := s.db.readRoster(ctx, c)
		if err != nil || !slices.ContainsFunc(relays, func(r relayRow) bool { return r.token == s.token }) {
			return cmp.Or(err, driver.ErrLeaseLost)
		}
		share, _ = relays.shareOf(s.token, s.db.Dialect())
		return s.storeShards(ctx, c, share.Owned)
	})
	return share, err
}

func (s *session) HandOver(ctx context.Context, shards driver.Shards) error {
	return s.transactWhileLive(ctx, func(c Conn) error {
		var owned driver.Shards
		if _, err := c.One(ctx, "SELECT shards FROM outbox_relays WHERE "+s.isOwn, shardsInto(&owned)); err != nil {
			return err
		}
		return s.storeShards(ctx, c, owned&^shards)
	})
}

func (s *session) storeShards(ctx context.Context, c Conn, shards driver.Shards) error {
	return c.Exec(ctx, fmt.Sprintf("UPDATE outbox_relays SET shards = '%x' WHERE %s", uint64(shards), s.isOwn))
}
