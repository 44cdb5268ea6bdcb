package rig

import (
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
)

// Journal records a run's history as it happens: each enqueue, end of a transaction,
// delivery and discard. It is safe for concurrent use.
type Journal struct {
	start time.Time

	mu      sync.Mutex
	records []history.Record
	counts  Counts
	settled map[uuid.UUID]bool
	// unknown maps each transaction whose commit is unknown, because the commit returned an error, to the number of its events.
	unknown map[int64]int
}

// Counts are a journal's running totals of events.
type Counts struct {
	// Committed counts the events of committed transactions. Settled counts each event once,
	// when it is first delivered or discarded.
	Committed, Settled int
}

func newJournal() *Journal {
	return &Journal{start: time.Now(), settled: map[uuid.UUID]bool{}, unknown: map[int64]int{}}
}

// Now is the journal's clock: the time since the run began.
func (j *Journal) Now() time.Duration { return time.Since(j.start) }

// Counts returns the counts so far.
func (j *Journal) Counts() Counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.counts
}

// Records returns the history so far, which the caller must not change.
func (j *Journal) Records() []history.Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.records)
}

// IsSettled reports whether an event has been delivered or discarded.
func (j *Journal) IsSettled(id uuid.UUID) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.settled[id]
}

// Discarded records that an operator gives an event up. Call it before the discard, which frees the key's later events.
func (j *Journal) Discarded(id uuid.UUID) {
	j.add(history.Record{Kind: history.Discarded, At: j.Now(), ID: id})
}

func (j *Journal) add(record history.Record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, record)
	if record.Kind != history.Enqueued && !j.settled[record.ID] {
		j.settled[record.ID] = true
		j.counts.Settled++
	}
}

// ended records a transaction's outcome. It is called a second time once an unknown commit has been resolved.
func (j *Journal) ended(tx int64, outcome history.Kind, events int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, history.Record{Kind: outcome, At: j.Now(), Tx: tx})
	delete(j.unknown, tx)
	switch outcome {
	case history.Committed:
		j.counts.Committed += events
	case history.CommitUnknown:
		j.unknown[tx] = events
	default:
	}
}

func (j *Journal) unknownCommits() map[int64]int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.unknown)
}

// ownHeaderPrefix starts the names of the custom headers that this package sets, to tell them from any that a broker adds.
const ownHeaderPrefix = "trial-"

var digestSeed = maphash.MakeSeed()

// digestHeaders hashes the headers that must arrive as they were enqueued, in any order.
func digestHeaders(headers map[string]string) (sum uint64) {
	for name, value := range headers {
		switch name {
		case outbox.HeaderID, outbox.HeaderEventType, outbox.HeaderAggregateType,
			outbox.HeaderSchemaVersion, outbox.HeaderContentType:
		case outbox.HeaderOccurredAt:
			// The database chooses the time, so all that can be checked is that it is well formed.
			_, err := time.Parse(time.RFC3339, value)
			value = strconv.FormatBool(err == nil)
		default:
			if !strings.HasPrefix(name, ownHeaderPrefix) {
				continue
			}
		}
		sum += maphash.Comparable(digestSeed, [2]string{name, value})
	}
	return sum
}

// enqueued records an event with the headers that its message should have.
func (j *Journal) enqueued(tx int64, at time.Duration, e outbox.Event) {
	headers := map[string]string{
		outbox.HeaderID:            e.ID.String(),
		outbox.HeaderEventType:     e.Type,
		outbox.HeaderAggregateType: e.AggregateType,
		outbox.HeaderSchemaVersion: strconv.Itoa(e.SchemaVersion),
		outbox.HeaderContentType:   e.ContentType,
		outbox.HeaderOccurredAt:    "2000-01-01T00:00:00Z", // digestHeaders treats all well-formed times alike.
	}
	maps.Copy(headers, e.Headers)
	j.add(history.Record{
		Kind: history.Enqueued, At: at, Tx: tx, ID: e.ID, Key: history.Key{Topic: e.Topic, AggregateID: e.AggregateID},
		Body: maphash.Bytes(digestSeed, e.Payload), Headers: digestHeaders(headers),
	})
}

// deliveryOf returns the record of a message. A malformed id or sequence is given as zero, which the checker then finds wrong.
func (j *Journal) deliveryOf(topic string, msg *message.Message) history.Record {
	id, _ := uuid.Parse(msg.UUID)
	sequence, _ := strconv.ParseInt(msg.Metadata[outbox.HeaderSequence], 10, 64)
	// The copy keeps the journal from holding on to any larger buffer that the header's value is a part of.
	key := history.Key{Topic: topic, AggregateID: strings.Clone(msg.Metadata[outbox.HeaderAggregateID])}
	return history.Record{
		Kind: history.Delivered, At: j.Now(), ID: id, Key: key, Sequence: sequence,
		Body: maphash.Bytes(digestSeed, msg.Payload), Headers: digestHeaders(msg.Metadata),
	}
}
