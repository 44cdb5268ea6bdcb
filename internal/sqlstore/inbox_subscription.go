package sqlstore

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// A subscription is a row in outbox_subscriptions, named by a random token. Before its handler runs on a message, it writes
// a mark: a row in outbox_in_hand that names the token. A mark that outlives its subscription shows that a process died with
// the message in hand, and its suspicion says how likely the message is to be the cause. A mark with no token keeps that for
// the next handler.

func (in *inbox) Subscription(topic string) driver.Subscription {
	return subscription{inbox: in, topic: topic, token: uuid.New()}
}

type subscription struct {
	*inbox
	topic string
	token uuid.UUID
}

// storeReport writes the subscription's row, and takes any request to park a message out of it.
func (s subscription) storeReport(
	ctx context.Context, c Conn, report driver.ConsumerReport, lease time.Duration,
) (parkID uuid.UUID, _ error) {
	encoded, err := json.Marshal(report)
	if err != nil {
		return uuid.Nil, err
	}
	token, clock := idLiteral(s.token), s.db.engine.Clock()
	lockRequest := "SELECT park_id FROM outbox_subscriptions WHERE token = " + token + " " + s.db.syntax.ForUpdate
	if _, err := c.One(ctx, lockRequest, &parkID); err != nil {
		return uuid.Nil, err
	}
	_, err = c.Change(ctx, fmt.Sprintf(
		"REPLACE INTO outbox_subscriptions (token, consumer, destination, seen_at, expires_at, report) "+
			"VALUES (%s, %s, %s, %s, %s, ?)",
		token, s.consumer, s.db.syntax.Text(s.topic), clock(0), clock(lease)), string(encoded))
	return parkID, err
}

func (s subscription) Heartbeat(
	ctx context.Context, report driver.ConsumerReport, lease time.Duration,
) (parkID uuid.UUID, _ error) {
	err := s.db.Transact(ctx, func(c Conn) (err error) {
		parkID, err = s.storeReport(ctx, c, report, lease)
		return err
	})
	return parkID, err
}

func (s subscription) Leave(ctx context.Context, report driver.ConsumerReport) error {
	return s.db.Transact(ctx, func(c Conn) error {
		if err := s.keepSuspicions(ctx, c, s.ownMarks(), driver.Culprit); err != nil {
			return err
		}
		_, err := s.storeReport(ctx, c, report, 0)
		return err
	})
}

func (s subscription) ownMarks() string { return s.isOwn + " AND subscription = " + idLiteral(s.token) }

// Mark takes one statement, unless some message has a mark already.
func (s subscription) Mark(ctx context.Context, ids []uuid.UUID) (highest driver.Suspicion, _ error) {
	now := s.db.now()
	rows := List(sorted(ids), func(id uuid.UUID) string {
		return fmt.Sprintf("(%s, %s, %s, %s, 'none')", s.consumer, idLiteral(id), idLiteral(s.token), now)
	})
	inserted, err := s.db.write(ctx,
		s.db.syntax.InsertIgnore+" INTO outbox_in_hand (consumer, id, subscription, marked_at, suspicion) VALUES "+rows)
	if err != nil || inserted == int64(len(ids)) {
		return driver.Unsuspected, err
	}
	err = s.db.Transact(ctx, func(c Conn) (err error) {
		highest, err = s.takeOverMarks(ctx, c, ids)
		return err
	})
	return highest, err
}

// mark is a row of outbox_in_hand. Its holder is nil if it has none.
type mark struct {
	id, holder uuid.UUID
	suspicion  string
}

// takeOverMarks takes the marks that no other live subscription has. Taking over a dead subscription's raises the suspicion.
func (s subscription) takeOverMarks(ctx context.Context, c Conn, ids []uuid.UUID) (highest driver.Suspicion, _ error) {
	marks, err := Rows(ctx, c, fmt.Sprintf("SELECT id, subscription, suspicion FROM outbox_in_hand WHERE %s AND id IN (%s) %s",
		s.isOwn, idList(ids), s.db.syntax.ForUpdate), func(m *mark) []any { return []any{&m.id, &m.holder, &m.suspicion} })
	if err != nil || len(marks) < len(ids) { // A mark that was in the way a moment ago has gone.
		return driver.Busy, err
	}
	alive, err := Column[uuid.UUID](ctx, c,
		"SELECT token FROM outbox_subscriptions WHERE "+s.isOwn+" AND expires_at > "+s.db.now())
	for i := 0; i < len(marks) && err == nil; i++ {
		suspicion, stored := driver.Suspect, "suspect"
		switch m, isOwn := marks[i], marks[i].holder == s.token; {
		case isOwn && m.suspicion == "none":
			continue
		case !isOwn && slices.Contains(alive, m.holder):
			highest = driver.Busy
			continue
		case !isOwn && m.suspicion == "alone", m.suspicion == "culprit":
			suspicion, stored = driver.Culprit, "culprit"
		}
		highest = max(highest, suspicion)
		err = c.Exec(ctx, fmt.Sprintf(
			"UPDATE outbox_in_hand SET subscription = %s, marked_at = %s, suspicion = '%s' WHERE %s AND id = %s",
			idLiteral(s.token), s.db.now(), stored, s.isOwn, idLiteral(marks[i].id)))
	}
	return highest, err
}

func (s subscription) MarkAlone(ctx context.Context, id uuid.UUID) error {
	_, err := s.db.write(ctx, "UPDATE outbox_in_hand SET suspicion = 'alone' WHERE "+s.ownMarks()+" AND id = "+idLiteral(id))
	return err
}

func (s subscription) Unmark(ctx context.Context, ids []uuid.UUID, atMost driver.Suspicion) error {
	where := s.ownMarks() + " AND id IN (" + idList(ids) + ")"
	if atMost == driver.Unsuspected {
		_, err := s.db.write(ctx, "DELETE FROM outbox_in_hand WHERE "+where)
		return err
	}
	return s.db.Transact(ctx, func(c Conn) error { return s.keepSuspicions(ctx, c, where, atMost) })
}

// keepSuspicions gives up the marks that meet a condition. It deletes those without a suspicion,
// and leaves the others without a holder.
func (subscription) keepSuspicions(ctx context.Context, c Conn, where string, atMost driver.Suspicion) error {
	return c.Exec(ctx,
		"DELETE FROM outbox_in_hand WHERE "+where+" AND suspicion = 'none'",
		fmt.Sprintf(`
			UPDATE outbox_in_hand
			SET subscription = NULL, suspicion = CASE WHEN suspicion = 'culprit' AND %t THEN 'culprit' ELSE 'suspect' END
			WHERE %s`, atMost == driver.Culprit, where))
}

// pruneSubscriptions deletes a consumer's reports from before a time, those of ended subscriptions that a later one
// has replaced, and the old marks of messages that never came again.
func (in *inbox) pruneSubscriptions(ctx context.Context, now, before time.Time) error {
	type report struct {
		token  uuid.UUID
		topic  string
		seenAt time.Time
	}
	return in.db.Transact(ctx, func(c Conn) error {
		reports, err := Rows(ctx, c,
			"SELECT token, destination, "+asText("seen_at")+" FROM outbox_subscriptions WHERE "+in.isOwn+" ORDER BY seen_at",
			func(r *report) []any { return []any{&r.token, &r.topic, timeInto(&r.seenAt)} })
		if err != nil {
			return err
		}
		latest := map[string]time.Time{}
		for _, r := range reports {
			latest[r.topic] = r.seenAt
		}
		stale := slices.DeleteFunc(reports, func(r report) bool {
			return !r.seenAt.Before(before) && latest[r.topic].Sub(r.seenAt) <= time.Minute
		})
		return c.Exec(ctx,
			fmt.Sprintf("DELETE FROM outbox_subscriptions WHERE token IN (%s) AND expires_at < %s",
				List(stale, func(r report) string { return idLiteral(r.token) }), TimeLiteral(now)),
			"DELETE FROM outbox_in_hand WHERE "+in.isOwn+" AND marked_at < "+TimeLiteral(before))
	})
}

// RequestPark leaves the request in the row of each live subscription, where its next heartbeat finds it.
func (d *Driver) RequestPark(ctx context.Context, consumer string, id uuid.UUID) (bool, error) {
	isAlive := "consumer = " + d.syntax.Text(consumer) + " AND expires_at > " + d.now()
	if _, err := d.write(ctx, "UPDATE outbox_subscriptions SET park_id = "+idLiteral(id)+" WHERE "+isAlive); err != nil {
		return false, err
	}
	alive, err := d.count(ctx, table{name: "outbox_subscriptions"}, isAlive)
	return alive > 0, err
}
