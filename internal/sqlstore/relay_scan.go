package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// This file reads pending events for a relay. Each read starts after a floor: a sequence that the relay keeps, at or below which
// no further event can appear. It returns a new floor, which comes from the session's [Horizon].
//
// A read has two steps. The first chooses events in one snapshot, on which each key's order rests, and gets only their
// sequences and sizes. The second fetches as many of them as the limit on bytes allows.

// window is the most settled sequences that one scan examines. It bounds the work of stepping over rows that the scan
// does not take: those of keys that wait after a failure, of paused topics and of other relays.
const window = 100_000

// candidate is an event that the first step has chosen.
type candidate struct {
	sequence int64
	size     int
}

func (c *candidate) fields() []any { return []any{&c.sequence, &c.size} }

func sizeOfCandidate(c candidate) int { return c.size }

// isNotHeld holds for an event e whose key has no hold, a row in outbox_holds that makes the key wait. With
// NOT EXISTS, MySQL may join the tables in a way that has to sort every event.
const isNotHeld = `(SELECT 1 FROM outbox_holds h WHERE h.aggregate_id = e.aggregate_id AND h.destination = e.destination) IS NULL`

// notAmong returns a further condition that leaves out some sequences. The + 0 keeps MySQL from planning a range for each gap.
func notAmong(sequences []int64) string {
	if len(sequences) == 0 {
		return ""
	}
	return " AND sequence + 0 NOT IN (" + numbers(sequences) + ")"
}

func (s *session) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	settled := s.horizon.Settled()
	page := driver.Page{Floor: settled}
	err := s.whileLive(ctx, func(c Conn) error {
		through, err := s.windowEnd(ctx, c, scan.Floor, settled)
		if err != nil {
			return err
		}
		chosen, err := Rows(ctx, c, s.scanSQL(scan, through), (*candidate).fields)
		if err != nil {
			return err
		}
		if chosen, page.More = withinLimits(chosen, scan.Limits, sizeOfCandidate); page.More {
			page.Floor = min(settled, chosen[len(chosen)-1].sequence)
		} else if through < settled {
			page.Floor, page.More = through, true
		}
		page.Records, err = s.db.fetch(ctx, c, chosen)
		return err
	})
	page.Now = s.lastSeenAt
	return page, err
}

// windowEnd returns the last sequence for a scan to examine. The window starts at the first event after the floor, so
// that a gap of any length costs one scan. One that reaches past what is settled has no end, since the floor could not follow.
func (s *session) windowEnd(ctx context.Context, c Conn, floor, settled int64) (int64, error) {
	if settled-floor <= window {
		return driver.EndOfTable, nil
	}
	first := settled
	_, err := c.One(ctx, fmt.Sprintf("SELECT sequence FROM outbox_events %s WHERE sequence > %d ORDER BY sequence LIMIT 1",
		s.db.syntax.UseIndex(""), floor), &first)
	if settled-first <= window {
		return driver.EndOfTable, err
	}
	return first + window, err
}

func (s *session) scanSQL(scan driver.Scan, through int64) string {
	syntax, index, topics := s.db.syntax, "", ""
	switch {
	case !scan.Except:
		topics = " AND destination IN (" + syntax.texts(scan.Topics) + ")"
		if len(scan.Topics) == 1 {
			index = "outbox_events_topic"
		}
	case len(scan.Topics) > 0:
		topics = " AND destination NOT IN (" + syntax.texts(scan.Topics) + ")"
	}
	return fmt.Sprintf(`
		SELECT sequence, size FROM outbox_events e %s
		WHERE sequence > %d AND sequence <= %d AND dead_at IS NULL AND %s%s%s AND %s ORDER BY sequence LIMIT %d`,
		syntax.UseIndex(index), scan.Floor, through, syntax.inShards(scan.Shards), topics, notAmong(scan.Skip),
		isNotHeld, scan.Events)
}

// withinLimits returns the first of some events, up to the one that reaches a limit, and whether one did.
func withinLimits[Event any](chosen []Event, limits driver.Limits, sizeOf func(Event) int) (_ []Event, isFull bool) {
	bytes := 0
	for i, event := range chosen {
		if bytes += sizeOf(event); i+1 >= limits.Events || bytes >= limits.Bytes {
			return chosen[:i+1], true
		}
	}
	return chosen, false
}

// keysAtOnce is how many keys one statement of ScanKeys reads.
const keysAtOnce = 50

func (s *session) ScanKeys(ctx context.Context, scan driver.KeyScan) (driver.Page, error) {
	page := driver.Page{Floor: s.horizon.Settled(), Through: slices.Repeat([]int64{driver.EndOfTable}, len(scan.Keys))}
	err := s.whileLive(ctx, func(c Conn) (err error) {
		var chosen []candidate
		for from := 0; from < len(scan.Keys) && !page.More; from += keysAtOnce {
			found, err := s.chooseOfKeys(ctx, c, scan, from, min(from+keysAtOnce, len(scan.Keys)))
			if err != nil {
				return err
			}
			chosen, page.More = withinLimits(append(chosen, found...), scan.Limits, sizeOfCandidate)
		}
		if page.Records, err = s.db.fetch(ctx, c, chosen); err == nil && len(page.Records) < len(chosen) {
			// The relay would take a key with too few records to have caught up. An empty page has it read again.
			page.Records, page.More = nil, true
		}
		return err
	})
	page.Now = s.lastSeenAt
	return page, err
}

// chooseOfKeys chooses the events of the scan's keys from one index up to another. Repeating the list of sequences to skip for
// each key would make a huge statement. So it drops those afterwards, and reads a key again if that leaves too few.
func (s *session) chooseOfKeys(ctx context.Context, c Conn, scan driver.KeyScan, from, to int) (chosen []candidate, _ error) {
	var queries []string
	for i := from; i < to; i++ {
		queries = append(queries, fmt.Sprintf("SELECT %d, sequence, size FROM (%s) AS of_key", i, s.keySQL(scan, i, nil)))
	}
	byKey := map[int][]candidate{}
	err := c.Each(ctx, strings.Join(queries, " UNION ALL ")+" ORDER BY 1, 2", func(rows *sql.Rows) error {
		var key int
		var event candidate
		err := rows.Scan(&key, &event.sequence, &event.size)
		byKey[key] = append(byKey[key], event)
		return err
	})
	skip := slices.Sorted(slices.Values(scan.Skip))
	isSkipped := func(event candidate) bool {
		_, found := slices.BinarySearch(skip, event.sequence)
		return found
	}
	for i := from; i < to && err == nil; i++ {
		events := byKey[i]
		if len(events) == scan.PerKey && slices.ContainsFunc(events, isSkipped) {
			events, err = Rows(ctx, c, s.keySQL(scan, i, skip), (*candidate).fields)
		}
		chosen = append(chosen, slices.DeleteFunc(events, isSkipped)...)
	}
	return chosen, err
}

func (s *session) keySQL(scan driver.KeyScan, i int, skip []int64) string {
	syntax, key := s.db.syntax, scan.Keys[i]
	return fmt.Sprintf(`
		SELECT sequence, size FROM outbox_events %s
		WHERE aggregate_id = %s AND sequence > %d AND destination = %s AND dead_at IS NULL%s ORDER BY sequence LIMIT %d`,
		syntax.UseIndex("outbox_events_key"), syntax.Text(key.AggregateID), scan.Floors[i], syntax.Text(key.Topic),
		notAmong(skip), scan.PerKey)
}

// contentColumns reads a row's headers, which of the two payloads it has, and that one.
func (d *Driver) contentColumns() string {
	return d.syntax.AsBytes("headers") + ", payload_binary IS NOT NULL, COALESCE(payload_binary, " +
		d.syntax.AsBytes("payload") + ")"
}

// fetch reads the chosen events, and returns them in the same order. It leaves out any that has gone meanwhile.
func (d *Driver) fetch(ctx context.Context, c Conn, chosen []candidate) ([]driver.Record, error) {
	if len(chosen) == 0 {
		return nil, nil
	}
	places := make(map[int64]int, len(chosen))
	for i, event := range chosen {
		places[event.sequence] = i
	}
	query := fmt.Sprintf(`
		SELECT sequence, id, %s, size, schema_version, attempts, %s, COALESCE(replay_of, 0), %s, destination, aggregate_id,
		       aggregate_type, event_type, content_type, traceparent, tracestate, %s
		FROM outbox_events %s WHERE sequence IN (%s)`,
		d.syntax.Shard, asText("created_at"), asText("replayed_at"), d.contentColumns(),
		d.syntax.UseIndex(""), List(chosen, func(event candidate) string { return Number(event.sequence) }))
	var (
		r           driver.Record
		replayOf    int64
		replayedAt  time.Time
		contentType string
		isBinary    bool
	)
	targets := []any{
		&r.Sequence, &r.ID, &r.Shard, &r.Size, &r.SchemaVersion, &r.Attempts, timeInto(&r.CreatedAt), &replayOf,
		timeInto(&replayedAt), &r.Topic, &r.AggregateID, textInto(&r.AggregateType), &r.Type, textInto(&contentType),
		textInto(&r.TraceParent), textInto(&r.TraceState), &r.Headers, &isBinary, &r.Payload,
	}
	records := make([]driver.Record, len(chosen))
	err := c.Each(ctx, query, func(rows *sql.Rows) error {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		var binary []byte
		if isBinary {
			binary, r.Payload = r.Payload, nil
		}
		r.Complete(binary, contentType, replayOf, replayedAt)
		records[places[r.Sequence]] = r
		return nil
	})
	return slices.DeleteFunc(records, func(record driver.Record) bool { return record.Sequence == 0 }), err
}
