package mysql

import (
	"context"
	"hash/crc32"
	"slices"

	"github.com/outbox/outbox/internal/sqlstore"
)

// MySQL's named locks outlive a transaction, so these lock rows. Each uses an INSERT that changes nothing if its row
// exists. That locks the one row under every isolation level, where a locking read of a missing row would lock a gap.

// keySlots is how many locks aggregate ids share. The slot with this number is for enqueueing due events.
const keySlots = 1024

func lockSlots(ctx context.Context, c sqlstore.Conn, slots ...int64) error {
	rows := sqlstore.List(slots, func(slot int64) string { return "(" + sqlstore.Number(slot) + ")" })
	return c.Exec(ctx, "INSERT INTO outbox_key_locks (slot) VALUES "+rows+" ON DUPLICATE KEY UPDATE slot = slot")
}

// LockKeys uses the checksum of MySQL's CRC32 function, so that a writer of plain SQL can take the same locks.
func (engine) LockKeys(ctx context.Context, c sqlstore.Conn, aggregateIDs []string) error {
	slots := make([]int64, len(aggregateIDs))
	for i, id := range aggregateIDs {
		slots[i] = int64(crc32.ChecksumIEEE([]byte(id)) % keySlots)
	}
	slices.Sort(slots)
	return lockSlots(ctx, c, slices.Compact(slots)...)
}

func (engine) LockDueEvents(ctx context.Context, c sqlstore.Conn) error {
	return lockSlots(ctx, c, keySlots)
}

// LockNames makes sure that each name has a row, so that deleting it locks no gap. Two
// transactions that each locked the same gap and then scheduled an event would deadlock.
func (engine) LockNames(ctx context.Context, c sqlstore.Conn, names []string) error {
	rows := sqlstore.List(names, func(name string) string {
		return "(" + syntax.Text(name) + ", '9999-01-01', '-', '-', '{}', " + sqlstore.Placeholder + ")"
	})
	return c.Exec(ctx, "INSERT INTO outbox_scheduled (name, deliver_at, aggregate_id, event_type, payload, checked) VALUES "+
		rows+" ON DUPLICATE KEY UPDATE name = name")
}
