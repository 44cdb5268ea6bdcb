package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// This file reads pending events for a relay. Each read starts after a floor: a sequence that the relay keeps, at or
// below which no further event can appear. It returns a new floor, which comes from the session's horizon, its record of
// which writers are still open. It covers at most a span of sequences, which shrinks when reads are slow.

// recordColumns are what [recordScanner] reads: ten in binary, and then nine as text. A shard is the
// low six bits of the aggregate id's hash.
const recordColumns = `sequence, id, hashtext(aggregate_id) & 63, checked_size, schema_version, attempts, created_at,
	payload_binary, replay_of, replayed_at,
	topic, aggregate_id, aggregate_type, event_type, content_type, payload, headers, traceparent, tracestate`

// recordFormats asks for the text and JSON columns in text format, which costs the server less than binary does.
var recordFormats = slices.Concat(
	slices.Repeat([]int16{pgx.BinaryFormatCode}, 10),
	slices.Repeat([]int16{pgx.TextFormatCode}, 9))

// withinBytes returns a query for the first $2 of some rows, in the given order, that stops once it has $1 bytes.
func withinBytes(rows, order string) string {
	return `SELECT ` + recordColumns + ` FROM (
		SELECT *, sum(checked_size) OVER (ORDER BY ` + order + ` ROWS UNBOUNDED PRECEDING) - checked_size AS bytes_before
		FROM (` + rows + ` ORDER BY ` + order + ` LIMIT $2::integer) AS found) AS counted
	WHERE bytes_before < $1::bigint ORDER BY ` + order
}

// isScanned holds for an event e that a scan takes: it is not a dead letter, its key has no hold (a row in outbox_holds
// that makes the key wait), it is in one of the shards $4, and it suits the scan's lists.
// OFFSET 0 keeps the hold test a look-up per row, not a read of every hold.
const (
	isScanned = isOwed + ` AND ` + suitsLists
	isOwed    = `dead_at IS NULL AND ($4::bigint >> (hashtext(aggregate_id) & 63)) & 1 = 1
		AND (NOT EXISTS (SELECT FROM public.outbox_holds) OR NOT EXISTS (
		    SELECT FROM public.outbox_holds h WHERE h.aggregate_id = e.aggregate_id AND h.topic = e.topic OFFSET 0))`
)

// An event suits a scan's lists if its sequence is not among $3, and it is of one of the topics $5 or, if $6 is true, of
// none of them. The first form hashes the lists. Setting that up would be a fifth of the work of a scan that finds
// little, so the second form searches them instead, if they have at most shortLists entries together. A list may be null.
const (
	suitsLists      = `(topic IN (SELECT unnest($5::text[]))) <> $6::boolean AND sequence NOT IN (SELECT unnest($3::bigint[]))`
	suitsShortLists = `(topic = ANY ($5::text[]) IS TRUE) <> $6::boolean AND sequence = ANY ($3::bigint[]) IS NOT TRUE`
	shortLists      = 16
)

// inWindow selects between the sequences $7 and $8. Those stand in subqueries, so that the planner does not
// probe the index's ends for an estimate, where it may have to walk over many dead rows.
const inWindow = `SELECT * FROM public.outbox_events e WHERE sequence > (SELECT $7::bigint) AND sequence <= (SELECT $8::bigint)`

var (
	scanSQL           = withinBytes(inWindow+` AND `+isScanned, "sequence")
	scanShortListsSQL = withinBytes(inWindow+` AND `+isOwed+` AND `+suitsShortLists, "sequence")
)

// scanKeysSQL reads up to $8 events of each key, between that key's two bounds. It compares the hash with
// ANY, where equality would do, so that only the index on the hash and the sequence gives the inner order.
// With equality, the planner could walk the primary key instead, through every key's events.
var scanKeysSQL = withinBytes(`
	SELECT k.place, e.*
	FROM unnest($4::text[], $5::text[], $6::bigint[], $7::bigint[]) WITH ORDINALITY k(topic, aggregate_id, floor, through, place),
	LATERAL (
		SELECT * FROM public.outbox_events e
		WHERE hashtext(e.aggregate_id) = ANY (ARRAY[hashtext(k.aggregate_id)])
		  AND e.sequence > k.floor AND e.sequence <= k.through AND e.dead_at IS NULL
		  AND e.aggregate_id = k.aggregate_id AND e.topic = k.topic
		  AND e.sequence NOT IN (SELECT unnest($3::bigint[]))
		ORDER BY hashtext(e.aggregate_id), e.sequence LIMIT $8::integer) e`,
	"place, sequence")

// nextSequenceSQL finds the first event after $1 and up to $2. If there is none, it gives $2 + 1 if
// higher numbers have been drawn, so that the search goes on from there, and otherwise null.
const nextSequenceSQL = `
	SELECT coalesce(
		(SELECT sequence FROM public.outbox_events
		 WHERE sequence > (SELECT $1::bigint) AND sequence <= (SELECT $2::bigint) ORDER BY sequence LIMIT 1),
		(SELECT $2::bigint + 1 FROM public.outbox_sequence WHERE last_value > $2::bigint))`

// Scan examines one window of sequence numbers, the first part of the span. If numbers have been drawn
// beyond the window, it also looks for the first event there, so that the floor can jump a gap of any length.
func (s *session) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	windowEnd, spanEnd := scan.Floor+s.scanSpan.window(), scan.Floor+s.scanSpan.numbers
	page := s.newPage()
	query := scanSQL
	if len(scan.Skip)+len(scan.Topics) <= shortLists {
		query = scanShortListsSQL
	}
	statements := []statement{
		sqlOf(noSilentCommitSQL, s.tableOID).into(&page.WillNotify),
		fill(&page, scan.Limits, sqlOf(query,
			scan.Bytes, scan.Events, scan.Skip, shardBits(scan.Shards), scan.Topics, scan.Except, scan.Floor, windowEnd)),
	}
	var next pgtype.Int8
	looksBeyond := s.lastDrawn > windowEnd
	if looksBeyond {
		statements = append(statements, sqlOf(nextSequenceSQL, windowEnd, spanEnd).into(&next))
	}
	if err := s.runRead(ctx, &s.scanSpan, statements...); err != nil {
		return driver.Page{}, err
	}
	s.horizon.settleRun(&page, scan.Skip, s.lastDrawn)
	switch {
	case page.More:
		page.Floor = min(page.Floor, page.Records[len(page.Records)-1].Sequence)
	case next.Valid:
		page.Floor, page.More = min(page.Floor, next.Int64-1), true
	case !looksBeyond:
		page.More = s.lastDrawn > windowEnd // The read has brought lastDrawn up to date.
	}
	return s.finishPage(page), nil
}

func (s *session) ScanKeys(ctx context.Context, scan driver.KeyScan) (driver.Page, error) {
	topics, aggregateIDs := keyColumns(scan.Keys)
	through := make([]int64, len(scan.Keys))
	for i, floor := range scan.Floors {
		// The relay raises the key's floor to where the read ended, which is safe only among settled sequences,
		// those that no open writer can still fill. A read that would reach past them is given no bound.
		through[i] = floor + s.keySpan.numbers
		if through[i] >= s.horizon.settled {
			through[i] = driver.EndOfTable
		}
	}
	page := s.newPage()
	page.Through = through
	query := sqlOf(scanKeysSQL, scan.Bytes, scan.Events, scan.Skip, topics, aggregateIDs, scan.Floors, through, scan.PerKey)
	if err := s.runRead(ctx, &s.keySpan, fill(&page, scan.Limits, query)); err != nil {
		return driver.Page{}, err
	}
	return s.finishPage(page), nil
}

// newPage starts a page before its read. Its floor is what is settled now, so the read will see every event up to it.
func (s *session) newPage() driver.Page { return driver.Page{Floor: s.horizon.settled} }

// finishPage adds what the read has taught the session.
func (s *session) finishPage(page driver.Page) driver.Page {
	page.Now = s.lastSeenAt
	s.horizon.applyRewind(&page)
	return page
}

// fill has a query for [recordColumns] add its rows to a page, and set More if they reach a limit.
func fill(page *driver.Page, limits driver.Limits, query statement) statement {
	const manyRecords = 64 // A read that finds this many is likely to reach its limit, so room is made for all at once.
	bytes := 0
	var scanner recordScanner
	query.formats = recordFormats
	return query.each(func(row pgx.Row) error {
		record, err := scanner.scan(row)
		if len(page.Records) == manyRecords {
			page.Records = slices.Grow(page.Records, limits.Events-manyRecords)
		}
		page.Records = append(page.Records, record)
		bytes += record.Size
		page.More = len(page.Records) >= limits.Events || bytes >= limits.Bytes
		return err
	})
}

// runRead runs statements that read events, and fits the span to the time that they took. If it is
// time to sample the open writers for the horizon, it does so afterwards, in the same round trip.
func (s *session) runRead(ctx context.Context, reach *span, statements ...statement) error {
	var sample horizonSample
	sampling := s.horizon.due(s.lastDrawn)
	if sampling {
		statements = append(statements, sample.statements(s.db.names)...)
	}
	began := time.Now()
	err := s.whileLive(ctx, s.db.transactPrepared, statements)
	reach.adjust(time.Since(began), err)
	if err == nil && sampling {
		s.advanceHorizon(sample)
	}
	return err
}

// recordScanner holds the scan targets, so that they are not allocated for each row.
type recordScanner struct {
	record                                              driver.Record
	id                                                  pgtype.UUID
	binary                                              []byte
	replayOf                                            pgtype.Int8
	createdAt, replayedAt                               pgtype.Timestamptz
	aggregateType, contentType, traceParent, traceState pgtype.Text
	targets                                             []any
}

func (s *recordScanner) scan(row pgx.Row) (driver.Record, error) {
	r := &s.record
	if s.targets == nil {
		s.targets = []any{
			&r.Sequence, &s.id, &r.Shard, &r.Size, &r.SchemaVersion, &r.Attempts,
			&s.createdAt, &s.binary, &s.replayOf, &s.replayedAt,
			&r.Topic, &r.AggregateID, &s.aggregateType, &r.Type, &s.contentType,
			&r.Payload, &r.Headers, &s.traceParent, &s.traceState,
		}
	}
	err := row.Scan(s.targets...)
	r.ID, r.CreatedAt, r.AggregateType = s.id.Bytes, s.createdAt.Time, s.aggregateType.String
	r.TraceParent, r.TraceState = s.traceParent.String, s.traceState.String
	r.Complete(s.binary, s.contentType.String, s.replayOf.Int64, s.replayedAt.Time)
	return *r, err
}
