package postgres

import (
	"context"
	"strings"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// This file has the inbox's statements for several messages at once. They take the consumer as $1, and the
// messages' ids, keys and former ids as arrays in text, since a handler's transaction may be any driver's.

// uuidArray returns one UUID of each message as an array literal, with null for a nil one.
func uuidArray(refs []driver.MessageRef, field func(driver.MessageRef) uuid.UUID) string {
	elements := make([]string, len(refs))
	for i, ref := range refs {
		elements[i] = "NULL"
		if id := field(ref); id != uuid.Nil {
			elements[i] = id.String()
		}
	}
	return "{" + strings.Join(elements, ",") + "}"
}

func idOf(ref driver.MessageRef) uuid.UUID       { return ref.ID }
func keyOf(ref driver.MessageRef) uuid.UUID      { return ref.Key }
func formerIDOf(ref driver.MessageRef) uuid.UUID { return ref.FormerID }

// keyIsHeld holds if the key of the message m has a parked message on the topic $2. OFFSET 0 keeps it an index look-up.
const keyIsHeld = `EXISTS (
	SELECT FROM public.outbox_parked p
	WHERE p.consumer = $1::text AND p.topic = $2::text AND p.key = m.key AND p.holds_key OFFSET 0)`

// claimAllSQL inserts in the order of the ids, so that two batches with the same messages cannot deadlock.
const claimAllSQL = `
	INSERT INTO public.outbox_inbox (consumer, id)
	SELECT $1::text, id FROM unnest($4::text::uuid[], $3::text::uuid[]) AS m(id, key)
	WHERE NOT ` + keyIsHeld + ` AND ` + noPolicy + ` ORDER BY id
	ON CONFLICT DO NOTHING`

func (in *inbox) ClaimAll(ctx context.Context, tx driver.Tx, refs []driver.MessageRef) (bool, error) {
	claimed, err := rowsAffected(ctx, tx, in.db.names.apply(claimAllSQL),
		in.consumer, refs[0].Topic, uuidArray(refs, keyOf), uuidArray(refs, idOf), in.recordsTable, in.parkedTable)
	if err != nil || claimed < len(refs) {
		return false, in.db.explain(err)
	}
	return in.claimAliases(ctx, tx, refs)
}

// onAliasConflict ends an INSERT of aliases into outbox_inbox, which is called i. The update changes nothing. It makes an
// existing alias count as a written row, so that only a record from version 1 does not.
const onAliasConflict = `ON CONFLICT (consumer, id) DO UPDATE SET is_alias = true WHERE i.is_alias`

const claimAliasesSQL = `
	INSERT INTO public.outbox_inbox AS i (consumer, id, is_alias)
	SELECT $1::text, id, true FROM unnest($2::text::uuid[]) AS m(id) WHERE id IS NOT NULL ORDER BY id ` + onAliasConflict

// claimAliases records the former ids of claimed messages. It returns false if version 1 has recorded one of them.
func (in *inbox) claimAliases(ctx context.Context, tx driver.Tx, refs []driver.MessageRef) (bool, error) {
	aliases := 0
	for _, ref := range refs {
		if ref.FormerID != uuid.Nil {
			aliases++
		}
	}
	if aliases == 0 {
		return true, nil
	}
	written, err := rowsAffected(ctx, tx, in.db.names.apply(claimAliasesSQL), in.consumer, uuidArray(refs, formerIDOf))
	return written == aliases, in.db.explain(err)
}

const standingsSQL = `
	SELECT EXISTS (SELECT FROM public.outbox_inbox i WHERE i.consumer = $1::text AND i.id = m.id OFFSET 0)
	       OR EXISTS (SELECT FROM public.outbox_inbox i
	                  WHERE i.consumer = $1::text AND i.id = m.former_id AND NOT is_alias OFFSET 0),
	       ` + keyIsHeld + `
	FROM unnest($3::text::uuid[], $4::text::uuid[], $5::text::uuid[]) WITH ORDINALITY AS m(id, key, former_id, place)
	ORDER BY place`

func (in *inbox) Standings(ctx context.Context, refs []driver.MessageRef) (standings []driver.Standing, err error) {
	query := sqlOf(standingsSQL,
		in.consumer, refs[0].Topic, uuidArray(refs, idOf), uuidArray(refs, keyOf), uuidArray(refs, formerIDOf))
	err = in.db.transact(ctx, indexesOnly, query.each(collect(&standings, func(s *driver.Standing) []any {
		return []any{&s.IsRecorded, &s.IsHeld}
	})))
	return standings, err
}

const recordHandledSQL = `
	INSERT INTO public.outbox_inbox (consumer, id, is_alias)
	SELECT $1::text, id, is_alias FROM (
		SELECT unnest($2::text::uuid[]), false UNION ALL SELECT unnest($3::text::uuid[]), true) AS m(id, is_alias)
	WHERE id IS NOT NULL ORDER BY id
	ON CONFLICT DO NOTHING`

func (in *inbox) RecordHandled(ctx context.Context, refs []driver.MessageRef) error {
	ids := uuidArray(refs, idOf)
	return in.db.transact(ctx, indexesOnly,
		sqlOf(recordHandledSQL, in.consumer, ids, uuidArray(refs, formerIDOf)),
		sqlOf(`DELETE FROM public.outbox_parked WHERE id = ANY ($2::text::uuid[]) AND consumer = $1::text`, in.consumer, ids))
}
