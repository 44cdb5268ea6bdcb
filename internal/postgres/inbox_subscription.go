package postgres

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/internal/driver"
)

// A subscription is a row in outbox_subscriptions, named by a random token. Its marks are rows in outbox_in_hand
// that name the token. A mark with no token keeps a suspicion for whoever handles the message next.

func (in *inbox) Subscription(topic string) driver.Subscription {
	return subscription{db: in.db, consumer: in.consumer, topic: topic, token: uuid.NewString()}
}

type subscription struct {
	db                     *Driver
	consumer, topic, token string
}

// withoutFlush lets a transaction commit without waiting for the disk. A report is replaced within a second anyway.
var withoutFlush = sqlOf("SET LOCAL synchronous_commit = off")

const storeReportSQL = `
	INSERT INTO public.outbox_subscriptions (token, consumer, topic, report, seen_at, expires_at)
	VALUES ($1::uuid, $2::text, $3::text, $4::text::json, now(), now() + $5::float8 * interval '1 second')
	ON CONFLICT (token) DO UPDATE SET report = excluded.report, seen_at = excluded.seen_at, expires_at = excluded.expires_at
	RETURNING park_id`

func (s subscription) storeReport(report driver.ConsumerReport, lease time.Duration) (statement, error) {
	encoded, err := json.Marshal(report)
	return sqlOf(storeReportSQL, s.token, s.consumer, s.topic, s.db.fitToEncoding(string(encoded)), lease.Seconds()), err
}

func (s subscription) Heartbeat(ctx context.Context, report driver.ConsumerReport, lease time.Duration) (uuid.UUID, error) {
	store, err := s.storeReport(report, lease)
	if err != nil {
		return uuid.Nil, err
	}
	var parkID uuid.NullUUID
	err = s.db.transact(ctx, withoutFlush, store.into(&parkID),
		sqlOf(`UPDATE public.outbox_subscriptions SET park_id = NULL WHERE token = $1::uuid AND park_id IS NOT NULL`, s.token))
	return parkID.UUID, err
}

func (s subscription) Leave(ctx context.Context, report driver.ConsumerReport) error {
	store, err := s.storeReport(report, 0)
	if err != nil {
		return err
	}
	return s.db.transact(ctx, append(s.unmark(condition{terms: []string{"true"}}, driver.Culprit), store)...)
}

// markSQL marks the messages $3 for the subscription $2, unless a live one has them. It takes them in the order
// of their ids, so that two subscriptions cannot deadlock. Taking over a dead subscription's mark raises the suspicion.
const markSQL = `
	INSERT INTO public.outbox_in_hand AS mark (consumer, id, subscription, marked_at, suspicion)
	SELECT $1::text, id, $2::uuid, now(), 'none' FROM unnest($3::uuid[]) AS wanted(id) ORDER BY id
	ON CONFLICT (consumer, id) DO UPDATE SET subscription = excluded.subscription, marked_at = excluded.marked_at,
	    suspicion = CASE
	        WHEN mark.subscription = excluded.subscription AND mark.suspicion = 'none' THEN 'none'
	        WHEN mark.subscription <> excluded.subscription AND mark.suspicion = 'alone' THEN 'culprit'
	        WHEN mark.suspicion = 'culprit' THEN 'culprit'
	        ELSE 'suspect' END
	WHERE NOT EXISTS (
		SELECT FROM public.outbox_subscriptions other
		WHERE other.token = mark.subscription AND other.token <> excluded.subscription AND other.expires_at > now())
	RETURNING suspicion`

var suspicions = map[string]driver.Suspicion{"none": driver.Unsuspected, "suspect": driver.Suspect, "culprit": driver.Culprit}

func (s subscription) Mark(ctx context.Context, ids []uuid.UUID) (highest driver.Suspicion, _ error) {
	var marked []string
	if err := s.db.transact(ctx, sqlOf(markSQL, s.consumer, s.token, asUUIDs(ids)).each(collectColumn(&marked))); err != nil {
		return driver.Unsuspected, err
	}
	if len(marked) < len(ids) {
		return driver.Busy, nil
	}
	for _, suspicion := range marked {
		highest = max(highest, suspicions[suspicion])
	}
	return highest, nil
}

func (s subscription) MarkAlone(ctx context.Context, id uuid.UUID) error {
	return s.db.transact(ctx, sqlOf(`
		UPDATE public.outbox_in_hand SET suspicion = 'alone'
		WHERE consumer = $1::text AND subscription = $2::uuid AND id = $3::uuid`, s.consumer, s.token, id.String()))
}

func (s subscription) Unmark(ctx context.Context, ids []uuid.UUID, atMost driver.Suspicion) error {
	statements := s.unmark(condition{}.and("id = ANY (?::uuid[])", asUUIDs(ids)), atMost)
	return s.db.transact(ctx, append([]statement{indexesOnly}, statements...)...)
}

// unmark returns the statements that give up those of the subscription's marks that meet a condition.
func (s subscription) unmark(which condition, atMost driver.Suspicion) []statement {
	ours := which.and("consumer = ?::text", s.consumer).and("subscription = ?::uuid", s.token)
	if atMost == driver.Unsuspected {
		return []statement{ours.in(`DELETE FROM public.outbox_in_hand WHERE {where}`)}
	}
	staysCulprit := strconv.FormatBool(atMost == driver.Culprit)
	return []statement{
		ours.in(`DELETE FROM public.outbox_in_hand WHERE {where} AND suspicion = 'none'`),
		ours.in(`
			UPDATE public.outbox_in_hand SET subscription = NULL,
			    suspicion = CASE WHEN suspicion = 'culprit' AND ` + staysCulprit + ` THEN 'culprit' ELSE 'suspect' END
			WHERE {where}`),
	}
}

// pruneSubscriptions deletes a consumer's reports from before a time, those of ended subscriptions that a later one
// has replaced, and the old marks of messages that never came again.
func (in *inbox) pruneSubscriptions(ctx context.Context, before time.Time) error {
	return unlessForbidden(in.db.transact(ctx,
		sqlOf(`
			DELETE FROM public.outbox_subscriptions s
			WHERE consumer = $1::text AND expires_at < now() AND (seen_at < $2::timestamptz OR EXISTS (
				SELECT FROM public.outbox_subscriptions later
				WHERE later.consumer = s.consumer AND later.topic = s.topic
				  AND later.seen_at > s.seen_at + interval '1 minute'))`,
			in.consumer, before),
		sqlOf(`DELETE FROM public.outbox_in_hand WHERE consumer = $1::text AND marked_at < $2::timestamptz`,
			in.consumer, before)))
}

// unlessForbidden drops the error of a role that was given its grants by hand, before these tables existed. Such
// a role goes on without them, and the doctor names the missing grants.
func unlessForbidden(err error) error {
	if sqlState(err) == pgerrcode.InsufficientPrivilege && !isRowSecurity(err) {
		return nil
	}
	return err
}

// RequestPark leaves the request in the row of each live subscription, where its next heartbeat finds it.
func (d *Driver) RequestPark(ctx context.Context, consumer string, id uuid.UUID) (anyAlive bool, err error) {
	err = d.transact(ctx, sqlOf(`
		UPDATE public.outbox_subscriptions SET park_id = $2::uuid
		WHERE consumer = $1::text AND expires_at > now() RETURNING true`,
		consumer, id.String()).into(&anyAlive))
	return anyAlive, err
}

const subscriptionsSQL = `
	SELECT consumer, topic, expires_at > now(), seen_at, report::text FROM public.outbox_subscriptions ORDER BY 1, 2, seen_at`

func (d *Driver) reportingSubscriptions(ctx context.Context) (found []driver.ReportingSubscription, _ error) {
	err := d.transact(ctx, sqlOf(subscriptionsSQL).each(func(row pgx.Row) error {
		var s driver.ReportingSubscription
		var report []byte
		if err := row.Scan(&s.Consumer, &s.Topic, &s.IsAlive, &s.SeenAt, &report); err != nil {
			return err
		}
		err := json.Unmarshal(report, &s.Report)
		found = append(found, s)
		return err
	}))
	return found, unlessForbidden(err)
}
