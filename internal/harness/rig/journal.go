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

// Journal is a history as it is being recorded. It is safe for concurrent use.
type Journal struct {
	start time.Time

	mu      sync.Mutex
	records []history.Record
	counts  Counts
	settled map[uuid.UUID]bool
	// inDoubt holds the number of events in each transaction whose commit is unknown.
	inDoubt map[int64]int
}

// Counts sum a journal up.
type Counts struct {
	// Committed counts events, and Settled those that have been delivered or discarded.
	Committed, Settled int
}

func newJournal() *Journal {
	return &Journal{start: time.Now(), settled: map[uuid.UUID]bool{}, inDoubt: map[int64]int{}}
}

// Now is the time since the start.
func (j *Journal) Now() time.Duration { return time.Since(j.start) }

// Counts returns the counts so far.
func (j *Journal) Counts() Counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.counts
}

// Records returns the history so far.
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

// Discarded records that an event is about to be given up.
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

func (j *Journal) ended(tx int64, outcome history.Kind, events int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, history.Record{Kind: outcome, At: j.Now(), Tx: tx})
	delete(j.inDoubt, tx)
	switch outcome {
	case history.Committed:
		j.counts.Committed += events
	case history.CommitUnknown:
		j.inDoubt[tx] = events
	default:
	}
}

func (j *Journal) doubts() map[int64]int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.inDoubt)
}

// ownHeader starts the names of the headers that writers set. A broker may add others.
const ownHeader = "trial-"

var digestSeed = maphash.MakeSeed()

func digest(headers map[string]string) (sum uint64) {
	for name, value := range headers {
		switch name {
		case outbox.HeaderID, outbox.HeaderEventType, outbox.HeaderAggregateType, outbox.HeaderSchemaVersion, outbox.HeaderContentType:
		case outbox.HeaderOccurredAt:
			_, err := time.Parse(time.RFC3339, value)
			value = strconv.FormatBool(err == nil) // Only the database knows the time.
		default:
			if !strings.HasPrefix(name, ownHeader) {
				continue
			}
		}
		sum += maphash.Comparable(digestSeed, [2]string{name, value})
	}
	return sum
}

func (j *Journal) enqueued(tx int64, at time.Duration, e outbox.Event) {
	headers := map[string]string{
		outbox.HeaderID: e.ID.String(), outbox.HeaderEventType: e.Type, outbox.HeaderAggregateType: e.AggregateType,
		outbox.HeaderSchemaVersion: strconv.Itoa(e.SchemaVersion), outbox.HeaderContentType: e.ContentType, outbox.HeaderOccurredAt: "2000-01-01T00:00:00Z",
	}
	maps.Copy(headers, e.Headers)
	j.add(history.Record{
		Kind: history.Enqueued, At: at, Tx: tx, ID: e.ID, Key: history.Key{Topic: e.Topic, AggregateID: e.AggregateID},
		Body: maphash.Bytes(digestSeed, e.Payload), Headers: digest(headers),
	})
}

// delivered leaves a malformed id or sequence at zero, which the checker then finds wrong.
func (j *Journal) delivered(topic string, msg *message.Message) {
	id, _ := uuid.Parse(msg.UUID)
	sequence, _ := strconv.ParseInt(msg.Metadata[outbox.HeaderSequence], 10, 64)
	j.add(history.Record{
		Kind: history.Delivered, At: j.Now(), ID: id, Key: history.Key{Topic: topic, AggregateID: strings.Clone(msg.Metadata[outbox.HeaderAggregateID])},
		Body: maphash.Bytes(digestSeed, msg.Payload), Headers: digest(msg.Metadata), Sequence: sequence,
	})
}
