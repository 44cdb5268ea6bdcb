package sqlstore

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// An inbox has two tables. outbox_inbox has a record of each message that a consumer has handled or parked (stored to handle
// later), and its primary key is what drops duplicates. outbox_parked has the parked messages themselves.
//
// This file keeps the records. It ignores [driver.MessageRef.FormerID], which only PostgreSQL's first schema needs.

// Inbox returns one consumer's part of the inbox's tables.
func (d *Driver) Inbox(consumer string) driver.Inbox {
	name := d.syntax.Text(consumer)
	return &inbox{db: d, consumer: name, isOwn: "consumer = " + name}
}

type inbox struct {
	db *Driver
	// consumer is the consumer's name as SQL, and isOwn the condition for its rows.
	consumer, isOwn string
}

func idsOf(refs []driver.MessageRef) []uuid.UUID {
	ids := make([]uuid.UUID, len(refs))
	for i, ref := range refs {
		ids[i] = ref.ID
	}
	return ids
}

// sorted returns ids in the one order in which all transactions lock them, so that two cannot deadlock.
func sorted(ids []uuid.UUID) []uuid.UUID {
	return slices.SortedFunc(slices.Values(ids), func(a, b uuid.UUID) int { return bytes.Compare(a[:], b[:]) })
}

// record inserts the records of messages, and returns how many had none. It waits for another transaction that has inserted one.
func (in *inbox) record(ctx context.Context, c Conn, ids ...uuid.UUID) (int64, error) {
	now := in.db.now()
	rows := List(sorted(ids), func(id uuid.UUID) string { return "(" + in.consumer + ", " + idLiteral(id) + ", " + now + ")" })
	return c.Change(ctx, in.db.syntax.InsertIgnore+" INTO outbox_inbox (consumer, id, received_at) VALUES "+rows)
}

// Claim takes its record back if the key is held, since the caller may commit.
func (in *inbox) Claim(ctx context.Context, tx driver.Tx, ref driver.MessageRef) (claimed bool, _ error) {
	err := in.db.inApplicationTx(tx, func(c Conn) error {
		allNew, anyHeld, err := in.claim(ctx, c, []driver.MessageRef{ref})
		if claimed = allNew && !anyHeld; err != nil || !anyHeld {
			return err
		}
		return c.Exec(ctx, "DELETE FROM outbox_inbox WHERE "+in.isOwn+" AND id = "+idLiteral(ref.ID))
	})
	return claimed && err == nil, err
}

func (in *inbox) ClaimAll(ctx context.Context, tx driver.Tx, refs []driver.MessageRef) (bool, error) {
	var allNew, anyHeld bool
	err := in.db.inApplicationTx(tx, func(c Conn) (err error) {
		allNew, anyHeld, err = in.claim(ctx, c, refs)
		return err
	})
	return allNew && !anyHeld && err == nil, err
}

// claim records messages and, if all are new, looks for a parked message that holds any of their keys. That takes a
// statement of its own: as a part of the INSERT, MySQL would lock the parked table against inserts for as long as the
// handler runs. It comes second because the INSERT may wait, and the transaction's snapshot should not be older than that.
func (in *inbox) claim(ctx context.Context, c Conn, refs []driver.MessageRef) (allNew, anyHeld bool, _ error) {
	recorded, err := in.record(ctx, c, idsOf(refs)...)
	if err != nil || recorded < int64(len(refs)) {
		return false, false, err
	}
	anyHeld, err = c.One(ctx, "SELECT 1 "+in.keyHolders(refs...)+" LIMIT 1", new(int))
	return true, anyHeld, err
}

// keyHolders returns a FROM clause for the parked messages that hold the keys of some messages of one topic.
func (in *inbox) keyHolders(refs ...driver.MessageRef) string {
	keys := List(refs, func(ref driver.MessageRef) string { return idLiteral(ref.Key) })
	return in.holders(refs[0].Topic) + " AND key_id IN (" + keys + ")"
}

// holders returns a FROM clause for a topic's parked messages that hold their keys.
func (in *inbox) holders(topic string) string {
	return fmt.Sprintf("FROM outbox_parked %s WHERE %s AND destination = %s AND holds_key = 1",
		in.db.syntax.UseIndex("outbox_parked_key"), in.isOwn, in.db.syntax.Text(topic))
}

func (in *inbox) Standings(ctx context.Context, refs []driver.MessageRef) ([]driver.Standing, error) {
	// The keys come first. A message that is unparked between the two queries is then seen by the second.
	held, err := read(ctx, in.db, func(c Conn) ([]uuid.UUID, error) {
		return Column[uuid.UUID](ctx, c, "SELECT DISTINCT key_id "+in.keyHolders(refs...))
	})
	if err != nil {
		return nil, err
	}
	unrecorded, err := in.Unrecorded(ctx, idsOf(refs))
	standings := make([]driver.Standing, len(refs))
	for i, ref := range refs {
		standings[i] = driver.Standing{IsRecorded: !slices.Contains(unrecorded, ref.ID), IsHeld: slices.Contains(held, ref.Key)}
	}
	return standings, err
}

func (in *inbox) Unrecorded(ctx context.Context, ids []uuid.UUID) (missing []uuid.UUID, _ error) {
	for some := range slices.Chunk(ids, step) {
		recorded, err := read(ctx, in.db, func(c Conn) ([]uuid.UUID, error) {
			return Column[uuid.UUID](ctx, c, "SELECT id FROM outbox_inbox WHERE "+in.isOwn+" AND id IN ("+idList(some)+")")
		})
		if err != nil {
			return nil, err
		}
		isRecorded := func(id uuid.UUID) bool { return slices.Contains(recorded, id) }
		missing = append(missing, slices.DeleteFunc(slices.Clone(some), isRecorded)...)
	}
	return missing, nil
}

func (in *inbox) RecordHandled(ctx context.Context, refs []driver.MessageRef) error {
	ids := idsOf(refs)
	return in.db.Transact(ctx, func(c Conn) error {
		recorded, err := in.record(ctx, c, ids...)
		if err != nil || recorded == int64(len(ids)) { // A parked message has a record already.
			return err
		}
		return c.Exec(ctx, in.db.engine.DeleteByText("outbox_parked", "id", uuid.UUIDs(ids).Strings())+" AND "+in.isOwn)
	})
}

func (in *inbox) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	now, err := in.db.Now(ctx)
	if err != nil {
		return 0, err
	}
	cutoff := now.Add(-olderThan)
	isDiscarded := in.isOwn + " AND discarded_at < " + TimeLiteral(cutoff)
	if _, err := in.db.changeInSteps(ctx, parkedTable, isDiscarded, in.db.deleting(parkedTable)); err != nil {
		return 0, err
	}
	if err := in.pruneSubscriptions(ctx, now, cutoff); err != nil {
		return 0, err
	}
	return in.pruneRecords(ctx, cutoff)
}

// pruneRecords spares the record of a message that is still parked, since a duplicate of that would otherwise be handled too.
func (in *inbox) pruneRecords(ctx context.Context, before time.Time) (total int64, _ error) {
	for from := (time.Time{}); ; {
		old, err := read(ctx, in.db, func(c Conn) ([]string, error) {
			return Rows(ctx, c, fmt.Sprintf(`
				SELECT id, %s FROM outbox_inbox i WHERE %s AND received_at >= %s AND received_at < %s
				  AND (SELECT 1 FROM outbox_parked p WHERE p.id = i.id AND p.consumer = i.consumer) IS NULL
				ORDER BY received_at LIMIT %d`, asText("received_at"), in.isOwn, TimeLiteral(from), TimeLiteral(before), step),
				func(id *string) []any { return []any{id, timeInto(&from)} })
		})
		if err != nil || len(old) == 0 {
			return total, err
		}
		deletion := in.db.engine.DeleteByText("outbox_inbox", "id", old) + " AND " + in.isOwn + " AND received_at < " +
			TimeLiteral(before)
		var deleted int64
		err = in.db.Transact(ctx, func(c Conn) (err error) {
			deleted, err = c.Change(ctx, deletion)
			return err
		})
		if err != nil {
			return total, err
		}
		total += deleted
	}
}
