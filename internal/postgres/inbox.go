package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// An inbox has two tables. outbox_inbox has a record of each message that a consumer has handled or parked (stored
// to handle later), and its primary key is what drops duplicates. outbox_parked has the parked messages
// themselves, in the order of their own sequence. A row there is waiting (due_at is set), a dead letter (dead_at)
// or discarded (discarded_at). While holds_key is true, the later messages of its key wait behind it.

// Inbox returns one consumer's part of the inbox's tables.
func (d *Driver) Inbox(consumer string) driver.Inbox {
	return &inbox{
		db: d, consumer: consumer, claimSQL: d.names.apply(claimSQL), unparkSQL: d.names.apply(unparkSQL),
		recordsTable: d.names.of(inboxTable), parkedTable: d.names.of(parkedTable),
	}
}

type inbox struct {
	db       *Driver
	consumer string
	// These have the configured schema and table prefix put in beforehand, since they are needed for every message.
	claimSQL, unparkSQL       string
	recordsTable, parkedTable string
}

// keyHolders selects the parked messages that hold a key: the consumer is $1, the topic $2 and the key $3.
const keyHolders = `FROM public.outbox_parked
	WHERE consumer = $1::text AND topic = $2::text AND key = $3::text::uuid AND holds_key`

// noPolicy holds unless row-level security applies to the inbox's tables, $5 and $6. A policy could hide a key's parked message.
// Row-level security cannot be switched off here, since this is the handler's transaction, whose own tables may depend on it.
const noPolicy = `NOT row_security_active($5::text) AND NOT row_security_active($6::text)`

// claimSQL records the message $4, unless it is recorded already or a parked message holds its key. A parked
// message that another transaction is handling stays visible until that commits, so it holds its key to the end.
const claimSQL = `
	INSERT INTO public.outbox_inbox (consumer, id) SELECT $1::text, $4::text::uuid
	WHERE NOT EXISTS (SELECT ` + keyHolders + `) AND ` + noPolicy + `
	ON CONFLICT DO NOTHING`

// unparkSQL deletes the message $4 if it is its key's first, and due. It skips a row that another process
// has locked. If it waited, it would try the message again the moment that the other's handler failed, with no backoff.
const unparkSQL = `
	DELETE FROM public.outbox_parked WHERE sequence = (
		SELECT sequence FROM public.outbox_parked
		WHERE sequence = (SELECT sequence ` + keyHolders + ` ORDER BY key, sequence LIMIT 1)
		  AND id = $4::text::uuid AND due_at <= clock_timestamp()
		FOR UPDATE SKIP LOCKED) AND ` + noPolicy

func (in *inbox) Claim(ctx context.Context, tx driver.Tx, ref driver.MessageRef) (bool, error) {
	if claimed, err := in.take(ctx, tx, in.claimSQL, ref); !claimed {
		return false, err
	}
	return in.claimAliases(ctx, tx, []driver.MessageRef{ref})
}

func (in *inbox) Unpark(ctx context.Context, tx driver.Tx, ref driver.MessageRef) (bool, error) {
	return in.take(ctx, tx, in.unparkSQL, ref)
}

// take runs claimSQL or unparkSQL in a handler's transaction, and reports whether that changed a row.
func (in *inbox) take(ctx context.Context, tx driver.Tx, sql string, ref driver.MessageRef) (bool, error) {
	taken, err := rowsAffected(ctx, tx, sql,
		in.consumer, ref.Topic, ref.Key.String(), ref.ID.String(), in.recordsTable, in.parkedTable)
	if taken > 0 || err != nil {
		return taken > 0, in.db.explain(err)
	}
	// Nothing changed, which must not pass for a duplicate if a policy was the reason.
	withPolicy, err := rowsAffected(ctx, tx, "SELECT WHERE row_security_active($1::text) OR row_security_active($2::text)",
		in.recordsTable, in.parkedTable)
	if withPolicy > 0 {
		return false, fmt.Errorf("%w; %s", errRowSecurity, rowSecurityCure)
	}
	return false, err
}

// rowsAffected returns how many rows a statement changed or selected.
func rowsAffected(ctx context.Context, tx driver.Tx, sql string, args ...any) (int, error) {
	result, err := tx.ExecContext(ctx, sql, args...)
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	return int(rows), err
}

// failureColumns record a handler's failure on a parked message, and whether and when it is retried.
// failureValues computes their values from the arguments that [inbox.failureArgs] returns.
const (
	failureColumns = `attempts, last_error, due_at, dead_at, holds_key`
	failureValues  = `$3::integer, nullif($4::text, ''),
		CASE WHEN NOT $5::boolean THEN clock_timestamp() + $7::float8 * interval '1 second' END,
		CASE WHEN $5 THEN clock_timestamp() END, NOT ($5 AND $6::boolean)`
)

// failureArgs returns a statement's arguments $1 to $7.
func (in *inbox) failureArgs(ref driver.MessageRef, f driver.HandlerFailure) []any {
	return []any{in.consumer, ref.ID.String(), f.Attempts, in.db.fitToEncoding(f.Reason), f.Dead, f.LetPass, f.RetryIn.Seconds()}
}

// parkSQL parks nothing if the message is recorded already, or if version 1 has recorded its former id, $16.
const parkSQL = `
	WITH recorded AS (
		INSERT INTO public.outbox_inbox (consumer, id) VALUES ($1::text, $2::uuid) ON CONFLICT DO NOTHING RETURNING consumer, id
	), aliased AS (
		INSERT INTO public.outbox_inbox AS i (consumer, id, is_alias)
		SELECT consumer, $16::uuid, true FROM recorded WHERE $16 IS NOT NULL ` + onAliasConflict + ` RETURNING id)
	INSERT INTO public.outbox_parked (consumer, id, ` + failureColumns + `,
	    topic, key, aggregate_id, event_type, message_id, header_names, header_values, payload)
	SELECT consumer, id, ` + failureValues + `,
	    $8::text, $9::uuid, $10::text, $11::text, $12::bytea, $13::bytea[], $14::bytea[], coalesce($15::bytea, '')
	FROM recorded WHERE $16 IS NULL OR EXISTS (SELECT FROM aliased)
	ON CONFLICT DO NOTHING RETURNING true`

func (in *inbox) Park(ctx context.Context, msg driver.Message, failure *driver.HandlerFailure) (parked bool, err error) {
	if failure == nil {
		failure = &driver.HandlerFailure{}
	}
	// Headers are stored as bytes, since a broker may deliver what is not text.
	names, values := [][]byte{}, [][]byte{}
	for name, value := range msg.Headers {
		names, values = append(names, []byte(name)), append(values, []byte(value))
	}
	// Two headers are also stored as text, for an operator to search by.
	asText := func(header string) string { return in.db.fitToEncoding(retry.Sanitize(msg.Headers[header])) }
	args := append(in.failureArgs(msg.MessageRef, *failure), msg.Topic, msg.Key.String(),
		asText(outbox.HeaderAggregateID), asText(outbox.HeaderEventType), []byte(msg.UUID), names, values, msg.Payload,
		pgtype.UUID{Bytes: msg.FormerID, Valid: msg.FormerID != uuid.Nil})
	err = in.db.transact(ctx, sqlOf(parkSQL, args...).into(&parked))
	return parked, err
}

func asHeaders(names, values [][]byte) map[string]string {
	headers := map[string]string{}
	for i := range min(len(names), len(values)) {
		headers[string(names[i])] = string(values[i])
	}
	return headers
}

func (in *inbox) Fail(ctx context.Context, ref driver.MessageRef, failure driver.HandlerFailure) (stored bool, err error) {
	err = in.db.transact(ctx, sqlOf(`
		UPDATE public.outbox_parked SET (`+failureColumns+`) = (`+failureValues+`)
		WHERE consumer = $1::text AND id = $2::uuid AND due_at IS NOT NULL RETURNING true`,
		in.failureArgs(ref, failure)...).into(&stored))
	return stored, err
}

// dueParkedKeysSQL hops through the index from one key's first message to the next key's, so the
// messages that wait behind a dead letter cost it nothing.
const dueParkedKeysSQL = `
	WITH RECURSIVE firsts AS (
		(SELECT key, due_at FROM public.outbox_parked
		 WHERE consumer = $1::text AND topic = $2::text AND holds_key ORDER BY key, sequence LIMIT 1)
		UNION ALL
		SELECT next.* FROM firsts, LATERAL (
			SELECT key, due_at FROM public.outbox_parked
			WHERE consumer = $1::text AND topic = $2::text AND holds_key AND key > firsts.key
			ORDER BY key, sequence LIMIT 1) next)
	SELECT key FROM firsts WHERE due_at <= statement_timestamp() ORDER BY due_at LIMIT 1000`

func (in *inbox) DueKeys(ctx context.Context, topic string) (keys []uuid.UUID, err error) {
	err = in.db.transact(ctx, indexesOnly, sqlOf(dueParkedKeysSQL, in.consumer, topic).each(collectColumn(&keys)))
	return keys, err
}

const nextParkedSQL = `
	SELECT id, attempts, message_id, header_names, header_values, payload
	FROM (SELECT * ` + keyHolders + ` ORDER BY key, sequence LIMIT 1) AS first
	WHERE due_at <= statement_timestamp()`

func (in *inbox) Next(ctx context.Context, topic string, key uuid.UUID) (msg *driver.Message, err error) {
	err = in.db.transact(ctx, indexesOnly, sqlOf(nextParkedSQL, in.consumer, topic, key.String()).each(func(row pgx.Row) error {
		msg = &driver.Message{MessageRef: driver.MessageRef{Topic: topic, Key: key}}
		var messageID []byte
		var names, values [][]byte
		err := row.Scan(&msg.ID, &msg.Attempts, &messageID, &names, &values, &msg.Payload)
		msg.UUID, msg.Headers = string(messageID), asHeaders(names, values)
		return err
	}))
	return msg, err
}

// OFFSET 0 keeps the test an index look-up for each id, instead of a join that reads every record.
const unrecordedSQL = `
	SELECT id FROM unnest($2::uuid[]) AS wanted(id)
	WHERE NOT EXISTS (SELECT FROM public.outbox_inbox i WHERE i.consumer = $1::text AND i.id = wanted.id OFFSET 0)`

func (in *inbox) Unrecorded(ctx context.Context, ids []uuid.UUID) (missing []uuid.UUID, _ error) {
	for some := range slices.Chunk(ids, 10_000) {
		err := in.db.transact(ctx, indexesOnly, sqlOf(unrecordedSQL, in.consumer, asUUIDs(some)).each(collectColumn(&missing)))
		if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

const pruneDiscardedSQL = `
	DELETE FROM public.outbox_parked WHERE sequence = ANY (ARRAY(
		SELECT sequence FROM public.outbox_parked
		WHERE consumer = $1::text AND discarded_at < $2::timestamptz FOR UPDATE SKIP LOCKED))`

// pruneRecordsSQL deletes one batch of the records received between the times $2 and $3, for [Driver.deleteInSteps]. It
// spares the record of a message that is still parked, since a duplicate of that would otherwise be handled too.
var pruneRecordsSQL = fmt.Sprintf(`
	WITH gone AS (
		DELETE FROM public.outbox_inbox WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM public.outbox_inbox i
			WHERE consumer = $1::text AND received_at >= $2::timestamptz AND received_at < $3::timestamptz
			  AND NOT EXISTS (SELECT FROM public.outbox_parked p WHERE p.id = i.id AND p.consumer = i.consumer OFFSET 0)
			ORDER BY received_at LIMIT %d FOR UPDATE SKIP LOCKED))
		RETURNING received_at)
	SELECT count(*), max(received_at) FROM gone`, pruneStep)

func (in *inbox) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	now, err := in.db.Now(ctx)
	if err != nil {
		return 0, err
	}
	cutoff := now.Add(-olderThan)
	if err := in.db.transact(ctx, sqlOf(pruneDiscardedSQL, in.consumer, cutoff)); err != nil {
		return 0, err
	}
	if err := in.pruneSubscriptions(ctx, cutoff); err != nil {
		return 0, err
	}
	return in.db.deleteInSteps(ctx, func(from time.Time) (statement, error) {
		return sqlOf(pruneRecordsSQL, in.consumer, from, cutoff), nil
	})
}
