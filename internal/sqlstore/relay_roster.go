package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// roster is the relays that have a session, oldest first. It decides how many of the 64 shards each should own.
type roster []relayRow

type relayRow struct {
	token     uuid.UUID
	shards    driver.Shards
	isExpired bool
}

func (r relayRow) hasExpired() bool { return r.isExpired }

const oldestFirst = " ORDER BY started_at, token"

func (d *Driver) readRoster(ctx context.Context, c Conn) (roster, error) {
	return Rows(ctx, c, "SELECT token, shards, expires_at < "+d.now()+" FROM outbox_relays"+oldestFirst,
		func(r *relayRow) []any { return []any{&r.token, shardsInto(&r.shards), &r.isExpired} })
}

// shardsInto scans the column shards, which has a set's 64 bits in hexadecimal.
func shardsInto(target *driver.Shards) sql.Scanner { return shardsColumn{target} }

type shardsColumn struct{ target *driver.Shards }

func (s shardsColumn) Scan(value any) error {
	bits, err := strconv.ParseUint(fmt.Sprintf("%s", value), 16, 64)
	*s.target = driver.Shards(bits)
	return err
}

// shareOf returns what a relay would have after claiming free shards up to its fair share, and whether it would gain any.
func (r roster) shareOf(token uuid.UUID, dialect driver.Dialect) (share driver.Share, gains bool) {
	place := slices.IndexFunc(r, func(relay relayRow) bool { return relay.token == token })
	if place < 0 {
		return share, false
	}
	// The oldest take the remainder: three relays get 22, 21 and 21.
	share = driver.Share{Owned: r[place].shards, Fair: (driver.ShardCount + len(r) - 1 - place) / len(r)}
	if dialect.HasOneWriter {
		if share.Fair = 0; place == 0 {
			share.Fair = driver.ShardCount
		}
	}
	free := ^driver.Shards(0)
	for _, relay := range r {
		free &^= relay.shards
	}
	for shard := range free.All() {
		if share.Owned.Len() < share.Fair {
			share.Owned, gains = share.Owned|driver.Only(shard), true
		}
	}
	return share, gains
}
