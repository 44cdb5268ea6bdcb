package pgsandbox

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver/sandbox"
)

// LockKeys implements [sandbox.BusinessTables]. Within tx, it records the transaction's number in the writes table, and
// locks the rows of the keys table that stand for these aggregates.
func (s *Sandbox) LockKeys(ctx context.Context, tx sandbox.Tx, number int64, keys []int) error {
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = strconv.Itoa(key)
	}
	return tx.Exec(ctx, s.qualify(fmt.Sprintf(
		"INSERT INTO sandbox.writes VALUES (%d); SELECT FROM sandbox.keys WHERE id IN (%s) ORDER BY id FOR UPDATE",
		number, strings.Join(ids, ","))))
}

// Committed implements [sandbox.BusinessTables]. It returns those of the transactions' numbers that are in the writes table.
func (s *Sandbox) Committed(ctx context.Context, numbers []int64) (committed []int64, _ error) {
	err := pgx.BeginFunc(ctx, s.own.Pgx, func(tx pgx.Tx) error {
		// This lock waits for every open transaction that has inserted into the table.
		if _, err := tx.Exec(ctx, s.qualify("LOCK sandbox.writes IN SHARE MODE")); err != nil {
			return err
		}
		const query = "SELECT ARRAY(SELECT tx FROM sandbox.writes WHERE tx = ANY ($1))"
		return tx.QueryRow(ctx, s.qualify(query), numbers).Scan(&committed)
	})
	return committed, err
}

// SequenceRange implements [sandbox.Inspector]. It returns zeros if the events table is empty.
func (s *Sandbox) SequenceRange(ctx context.Context) (lowest, highest int64, err error) {
	const query = "SELECT coalesce(min(sequence), 0), coalesce(max(sequence), 0) FROM sandbox.outbox_events"
	err = s.own.Pgx.QueryRow(ctx, s.qualify(query)).Scan(&lowest, &highest)
	return lowest, highest, err
}

// Relays implements [sandbox.Inspector].
func (s *Sandbox) Relays(ctx context.Context) ([]sandbox.Relay, error) {
	return queryRows[sandbox.Relay](ctx, s, `
		SELECT name, expires_at > now(), (SELECT count(*) FROM sandbox.outbox_leases WHERE relay = token),
		       streaming, off_wal_because
		FROM sandbox.outbox_relays`)
}

// CountPublishedAfterFailure implements [sandbox.Inspector].
func (s *Sandbox) CountPublishedAfterFailure(ctx context.Context) (int, error) {
	return queryValue[int](ctx, s, "SELECT count(*) FROM sandbox.outbox_history WHERE attempts > 0 AND NOT discarded")
}
