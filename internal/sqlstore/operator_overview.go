package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// mostCounted is how many rows of one kind an overview counts. It estimates a number beyond that.
const mostCounted = 200_000

// Overview reads each part with a query of its own.
func (d *Driver) Overview(ctx context.Context) (o driver.Overview, _ error) {
	now, err := d.Now(ctx)
	if err != nil {
		return o, err
	}
	err = d.Use(ctx, func(c Conn) error {
		r := overviewReader{d, c, now, &o}
		for _, part := range []func(context.Context) error{
			r.backlogs, r.failures, r.scheduled, r.retries, r.parked, r.relays, r.subscriptions,
		} {
			if err := part(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	return o, err
}

// overviewReader has a method that fills in each part of an overview.
type overviewReader struct {
	db   *Driver
	conn Conn
	now  time.Time
	into *driver.Overview
}

// backlogs hops through the topic index to each topic's first event, and shares mostCounted evenly among the topics.
func (r overviewReader) backlogs(ctx context.Context) error {
	from := "FROM outbox_events " + r.db.syntax.UseIndex("outbox_events_topic") + " WHERE dead_at IS NULL AND destination"
	for topic := ""; ; {
		var queuedAt time.Time
		found, err := r.conn.One(ctx, fmt.Sprintf(
			"SELECT destination, %s %s > %s ORDER BY dead_at, destination, sequence LIMIT 1",
			asText("COALESCE(replayed_at, created_at)"), from, r.db.syntax.Text(topic)), &topic, timeInto(&queuedAt))
		if err != nil {
			return err
		} else if !found {
			break
		}
		r.into.Backlogs = append(r.into.Backlogs,
			driver.Backlog{Topic: topic, OldestAgeSeconds: max(r.now.Sub(queuedAt).Seconds(), 0)})
	}
	for i := range r.into.Backlogs {
		backlog, most := &r.into.Backlogs[i], max(mostCounted/len(r.into.Backlogs), 200)
		var err error
		backlog.Pending, backlog.Estimated, err = r.countOrEstimate(ctx, "sequence",
			from+" = "+r.db.syntax.Text(backlog.Topic), most)
		if err != nil {
			return err
		}
	}
	return nil
}

// countOrEstimate counts the rows of a FROM clause, up to a limit. Beyond that it takes them to be
// as dense among all the numbers in the column key as they are among the first.
func (r overviewReader) countOrEstimate(ctx context.Context, key, from string, most int) (count int64, isEstimate bool, _ error) {
	var first, reached int64
	_, err := r.conn.One(ctx, fmt.Sprintf(`
		SELECT count(*), COALESCE(min(%s), 0), COALESCE(max(%[1]s), 0)
		FROM (SELECT %[1]s %s ORDER BY %[1]s LIMIT %[3]d) AS earliest`,
		key, from, most+1), &count, &first, &reached)
	if err != nil || count <= int64(most) {
		return count, false, err
	}
	last := reached
	_, err = r.conn.One(ctx, fmt.Sprintf("SELECT %s %s ORDER BY %[1]s DESC LIMIT 1", key, from), &last)
	return int64(float64(count) * float64(last-first+1) / float64(reached-first+1)), true, err
}

// failingEvents is a subquery for the dead letters, and the events that wait for another try.
const failingEvents = `(
	SELECT destination, event_type, attempts, last_error, 1 AS dead FROM outbox_events WHERE dead_at IS NOT NULL
	UNION ALL
	SELECT e.destination, event_type, attempts, last_error, 0 FROM outbox_holds h JOIN outbox_events e ON e.sequence = h.sequence
	WHERE h.due_at < ` + never + ` AND dead_at IS NULL AND last_error IS NOT NULL) AS failing`

// failures counts a key as held by an event that waits for another try, or by a dead letter, whose hold is never due.
func (r overviewReader) failures(ctx context.Context) (err error) {
	r.into.Failures, err = Rows(ctx, r.conn, `
		SELECT destination, sum(dead), sum(held), max(last_error) FROM (
			SELECT destination, dead, 1 - dead AS held, last_error FROM `+failingEvents+`
			UNION ALL
			SELECT destination, 0, 1, NULL FROM outbox_holds WHERE due_at = `+never+`) AS trouble
		GROUP BY destination`,
		func(f *driver.TopicFailures) []any {
			return []any{&f.Topic, &f.Dead, &f.HeldKeys, textInto(&f.LastError)}
		})
	return err
}

func (r overviewReader) scheduled(ctx context.Context) (err error) {
	counted := &r.into.Scheduled
	counted.Waiting, counted.Estimated, err = r.countOrEstimate(ctx, "number", "FROM outbox_scheduled", mostCounted)
	if err != nil {
		return err
	}
	overdue := "FROM outbox_scheduled WHERE deliver_at <= " + TimeLiteral(r.now)
	counted.Overdue, err = Value[int64](ctx, r.conn,
		fmt.Sprintf("SELECT count(*) FROM (SELECT 1 %s LIMIT %d) AS some_of_them", overdue, mostCounted))
	if err != nil {
		return err
	}
	deliverAt, scheduledAt := r.now, r.now
	_, err = r.conn.One(ctx,
		"SELECT "+asText("deliver_at")+", "+asText("scheduled_at")+" "+overdue+" ORDER BY deliver_at LIMIT 1",
		timeInto(&deliverAt), timeInto(&scheduledAt))
	counted.OverdueSeconds = max(min(r.now.Sub(deliverAt), r.now.Sub(scheduledAt)).Seconds(), 0)
	return err
}

func (r overviewReader) retries(ctx context.Context) (err error) {
	r.into.Retries, err = Rows(ctx, r.conn, `
		SELECT destination, event_type, count(*), sum(attempts) FROM (
			SELECT destination, event_type, attempts FROM `+failingEvents+` WHERE attempts > 0
			UNION ALL
			SELECT * FROM (
				SELECT destination, event_type, attempts FROM outbox_history `+r.db.syntax.UseIndex("outbox_history_retried")+`
				WHERE was_retried = 1 AND finished_at > `+TimeLiteral(r.now.AddDate(0, 0, -1))+`
				ORDER BY finished_at DESC LIMIT 50000) AS finished) AS retried
		GROUP BY destination, event_type ORDER BY 4 DESC, 1, 2 LIMIT 10`,
		func(r *driver.RetryCount) []any { return []any{&r.Topic, &r.Type, &r.Events, &r.Attempts} })
	return err
}

func (r overviewReader) parked(ctx context.Context) (err error) {
	const rows = "SELECT consumer, destination, dead_at, due_at, last_error FROM outbox_parked"
	r.into.Consumers, err = Rows(ctx, r.conn, fmt.Sprintf(`
		SELECT consumer, destination, count(dead_at), count(due_at), max(last_error) FROM (
			%s WHERE dead_at IS NOT NULL
			UNION ALL
			SELECT * FROM (%[1]s WHERE due_at IS NOT NULL LIMIT %d) AS waiting) AS parked
		GROUP BY consumer, destination ORDER BY 1, 2`, rows, mostCounted),
		func(p *driver.ParkedCount) []any {
			return []any{&p.Consumer, &p.Topic, &p.Dead, &p.Waiting, textInto(&p.LastError)}
		})
	return err
}

func (r overviewReader) relays(ctx context.Context) error {
	query := "SELECT name, " + asText("started_at") + ", shards, report FROM outbox_relays WHERE expires_at > " +
		TimeLiteral(r.now)
	err := r.conn.Each(ctx, query+oldestFirst, func(rows *sql.Rows) error {
		relay := driver.LiveRelay{Source: driver.TableSource}
		var shards driver.Shards
		var report string
		if err := rows.Scan(&relay.Name, timeInto(&relay.StartedAt), shardsInto(&shards), textInto(&report)); err != nil {
			return err
		}
		if r.db.Dialect().HasOneWriter && len(r.into.Relays) > 0 {
			relay.Source = driver.StandbySource
		}
		relay.Shards = slices.AppendSeq([]int{}, shards.All())
		err := json.Unmarshal([]byte(cmp.Or(report, "{}")), &relay.Report)
		r.into.Relays = append(r.into.Relays, relay)
		return err
	})
	slices.SortStableFunc(r.into.Relays, func(a, b driver.LiveRelay) int { return cmp.Compare(a.Name, b.Name) })
	return err
}

func (r overviewReader) subscriptions(ctx context.Context) error {
	query := fmt.Sprintf(
		"SELECT consumer, destination, expires_at > %s, %s, report FROM outbox_subscriptions ORDER BY 1, 2, seen_at",
		TimeLiteral(r.now), asText("seen_at"))
	return r.conn.Each(ctx, query, func(rows *sql.Rows) error {
		var s driver.ReportingSubscription
		var report []byte
		if err := rows.Scan(&s.Consumer, &s.Topic, &s.IsAlive, timeInto(&s.SeenAt), &report); err != nil {
			return err
		}
		err := json.Unmarshal(report, &s.Report)
		r.into.Subscriptions = append(r.into.Subscriptions, s)
		return err
	})
}
