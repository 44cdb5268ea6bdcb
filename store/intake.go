package store

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

func (r inner) Inbox(consumer string) driver.Inbox { return consumerIntake{r.store, consumer} }

type consumerIntake struct {
	store    *Store
	consumer string
}

// sameKey selects what holds a key, with the consumer as $1, the topic as $2 and the key as $3.
const sameKey = `FROM public.outbox_parked WHERE consumer = $1::text AND topic = $2::text AND key = $3::text::uuid AND holds_key`

// noPolicy holds unless row-level security applies to the inbox's tables, $5 and $6, which
// [consumerIntake.change] binds. Row security cannot be switched off in a handler's transaction,
// whose own tables may depend on it.
const noPolicy = `NOT row_security_active($5::text) AND NOT row_security_active($6::text)`

// A parked message that is being handled stays visible until that commits, so it holds its key to the end.
func (c consumerIntake) Claim(ctx context.Context, exec driver.Exec, ref driver.MessageRef) (bool, error) {
	return c.change(ctx, exec, ref, `
		INSERT INTO public.outbox_inbox (consumer, id) SELECT $1::text, $4::text::uuid
		WHERE NOT EXISTS (SELECT `+sameKey+`) AND `+noPolicy+`
		ON CONFLICT DO NOTHING`)
}

// Unpark skips a message that another process has locked. If it waited, it would try the message
// again the moment that the other's handler failed, with no backoff.
func (c consumerIntake) Unpark(ctx context.Context, exec driver.Exec, ref driver.MessageRef) (bool, error) {
	return c.change(ctx, exec, ref, `
		DELETE FROM public.outbox_parked WHERE sequence = (
			SELECT sequence FROM public.outbox_parked
			WHERE sequence = (SELECT sequence `+sameKey+` ORDER BY key, sequence LIMIT 1) AND id = $4::text::uuid AND due_at <= clock_timestamp()
			FOR UPDATE SKIP LOCKED) AND `+noPolicy)
}

func (c consumerIntake) change(ctx context.Context, exec driver.Exec, ref driver.MessageRef, sql string) (bool, error) {
	records, parked := c.store.names.apply("public.outbox_inbox"), c.store.names.apply("public.outbox_parked")
	changed, err := exec(ctx, c.store.names.apply(sql), c.consumer, ref.Topic, ref.Key.String(), ref.ID.String(), records, parked)
	if changed > 0 || err != nil {
		return changed > 0, c.store.explain(err)
	}
	// Nothing changed, which must not pass for a duplicate if a policy was the reason.
	secured, err := exec(ctx, "SELECT WHERE row_security_active($1::text) OR row_security_active($2::text)", records, parked)
	if secured > 0 {
		return false, fmt.Errorf("%w; %s", errRowSecurity, rowSecurityCure)
	}
	return false, err
}

// verdictSQL gives attempts, last_error, due_at, dead_at and holds_key from the arguments of verdict, as $3 to $7.
const verdictSQL = `$3::integer, nullif($4::text, ''), CASE WHEN NOT $5::boolean THEN clock_timestamp() + $7::float8 * interval '1 second' END,
	CASE WHEN $5 THEN clock_timestamp() END, NOT ($5 AND $6::boolean)`

func (c consumerIntake) verdict(ref driver.MessageRef, f driver.HandlerFailure) []any {
	return []any{c.consumer, ref.ID.String(), f.Attempts, c.store.storable(f.Reason), f.Dead, f.LetPass, f.RetryIn.Seconds()}
}

func (c consumerIntake) Park(ctx context.Context, msg driver.Message, failure *driver.HandlerFailure) (parked bool, err error) {
	if failure == nil {
		failure = &driver.HandlerFailure{}
	}
	names, values := [][]byte{}, [][]byte{}
	for name, value := range msg.Headers {
		names, values = append(names, []byte(name)), append(values, []byte(value))
	}
	label := func(header string) string { return c.store.storable(retry.Sanitize(msg.Headers[header])) }
	err = c.store.transact(ctx, sqlOf(`
		WITH recorded AS (INSERT INTO public.outbox_inbox (consumer, id) VALUES ($1::text, $2::uuid) ON CONFLICT DO NOTHING RETURNING consumer, id)
		INSERT INTO public.outbox_parked (consumer, id, attempts, last_error, due_at, dead_at, holds_key,
		    topic, key, aggregate_id, event_type, message_id, header_names, header_values, payload)
		SELECT consumer, id, `+verdictSQL+`, $8::text, $9::uuid, $10::text, $11::text, $12::bytea, $13::bytea[], $14::bytea[], coalesce($15::bytea, '')
		FROM recorded ON CONFLICT DO NOTHING RETURNING true`,
		append(c.verdict(msg.MessageRef, *failure), msg.Topic, msg.Key.String(), label(outbox.HeaderAggregateID),
			label(outbox.HeaderEventType), []byte(msg.UUID), names, values, msg.Payload)...).into(&parked))
	return parked, err
}

func (c consumerIntake) Fail(ctx context.Context, ref driver.MessageRef, failure driver.HandlerFailure) (noted bool, err error) {
	err = c.store.transact(ctx, sqlOf(`
		UPDATE public.outbox_parked SET (attempts, last_error, due_at, dead_at, holds_key) = (`+verdictSQL+`)
		WHERE consumer = $1::text AND id = $2::uuid AND due_at IS NOT NULL RETURNING true`, c.verdict(ref, failure)...).into(&noted))
	return noted, err
}

// DueKeys hops from key to key, so what waits behind a dead letter costs it nothing.
func (c consumerIntake) DueKeys(ctx context.Context, topic string) (keys []uuid.UUID, err error) {
	const firstOfKey = `SELECT key, due_at FROM public.outbox_parked WHERE consumer = $1::text AND topic = $2::text AND holds_key %s ORDER BY key, sequence LIMIT 1`
	err = c.store.transact(ctx, indexesOnly, sqlOf(`
		WITH RECURSIVE firsts AS (
			(`+fmt.Sprintf(firstOfKey, "")+`) UNION ALL SELECT next.* FROM firsts, LATERAL (`+fmt.Sprintf(firstOfKey, "AND key > firsts.key")+`) next)
		SELECT key FROM firsts WHERE due_at <= statement_timestamp() ORDER BY due_at LIMIT 1000`, c.consumer, topic).
		each(collect(&keys, func(key *uuid.UUID) []any { return []any{key} })))
	return keys, err
}

func (c consumerIntake) Next(ctx context.Context, topic string, key uuid.UUID) (msg *driver.Message, err error) {
	err = c.store.transact(ctx, indexesOnly, sqlOf(`
		SELECT id, attempts, message_id, header_names, header_values, payload FROM (SELECT * `+sameKey+` ORDER BY key, sequence LIMIT 1) AS first
		WHERE due_at <= statement_timestamp()`, c.consumer, topic, key.String()).each(func(row pgx.Row) error {
		msg = &driver.Message{MessageRef: driver.MessageRef{Topic: topic, Key: key}}
		var id []byte
		var names, values [][]byte
		err := row.Scan(&msg.ID, &msg.Attempts, &id, &names, &values, &msg.Payload)
		msg.UUID, msg.Headers = string(id), asHeaders(names, values)
		return err
	}))
	return msg, err
}

func asHeaders(names, values [][]byte) map[string]string {
	headers := map[string]string{}
	for i := range min(len(names), len(values)) {
		headers[string(names[i])] = string(values[i])
	}
	return headers
}

// A record stays for as long as its message is parked.
var expiredRecords = fmt.Sprintf(`
	WITH gone AS (
		DELETE FROM public.outbox_inbox WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM public.outbox_inbox i WHERE consumer = $1::text AND received_at >= $2::timestamptz AND received_at < $3::timestamptz
			  AND NOT EXISTS (SELECT FROM public.outbox_parked p WHERE p.id = i.id AND p.consumer = i.consumer OFFSET 0)
			ORDER BY received_at LIMIT %d FOR UPDATE SKIP LOCKED))
		RETURNING received_at)
	SELECT count(*), max(received_at) FROM gone`, pruneStep)

func (c consumerIntake) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	cutoff, err := c.store.ago(ctx, olderThan)
	if err == nil {
		err = c.store.transact(ctx, sqlOf(`
			DELETE FROM public.outbox_parked WHERE sequence = ANY (ARRAY(
				SELECT sequence FROM public.outbox_parked WHERE consumer = $1::text AND discarded_at < $2::timestamptz FOR UPDATE SKIP LOCKED))`, c.consumer, cutoff))
	}
	if err != nil {
		return 0, err
	}
	return c.store.deleteInSteps(ctx, func(from time.Time) (statement, error) { return sqlOf(expiredRecords, c.consumer, from, cutoff), nil })
}
