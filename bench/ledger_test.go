package bench

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// workload is the shape of a trial's events. Keys are spread over the topics.
type workload struct {
	keys, topics, payloadBytes int
	// hotShare of the events have the key hotKey.
	hotShare float64
}

var standard = workload{keys: 10_000, topics: 1, payloadBytes: 256}

const (
	hotKey    = 0
	keyPrefix = "order-"
	eventType = "order.changed"
	// payloads is how many different ones there are.
	payloads = 1 << 16
)

// ledger numbers a trial's events, and notes their deliveries. Its lists hold no
// pointers, so that millions of entries cause no pauses while latency is measured.
type ledger struct {
	workload
	topicNames []string
	start      time.Time
	firstID    uuid.UUID
	text       []byte
	seed       maphash.Seed

	mu         sync.Mutex
	random     *rand.Rand
	writes     []write
	deliveries []delivery
}

type write struct {
	key int
	// committing is when COMMIT was sent.
	committing time.Duration
}

type delivery struct {
	id            uuid.UUID
	topic, key    int
	body, headers uint64
	sequence      int64
	at            time.Duration
}

func newLedger(load workload) *ledger {
	l := &ledger{workload: load, start: time.Now(), seed: maphash.MakeSeed(), random: rand.New(rand.NewPCG(1, 1))}
	name := testenv.Name()
	l.firstID = uuid.Must(uuid.NewV7())
	for topic := range load.topics {
		l.topicNames = append(l.topicNames, name+"_"+strconv.Itoa(topic))
	}
	var sample outbox.Event
	rig.FillSized(l.random, load.payloadBytes+payloads)(&sample)
	l.text = sample.Payload[len(`{"data":"`):]
	return l
}

func (l *ledger) pickKey() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.random.Float64() < l.hotShare {
		return hotKey
	}
	return l.random.IntN(l.keys)
}

// next returns a key's next event. A concurrent writer must hold the key's lock.
func (l *ledger) next(key int) outbox.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes = append(l.writes, write{key: key})
	return l.event(len(l.writes)-1, key)
}

func (l *ledger) nextOfAnyKeys(count int) (events []outbox.Event) {
	for range count {
		events = append(events, l.next(l.pickKey()))
	}
	return events
}

// event has an id that rises as a UUIDv7 does, and ends in the event's number.
func (l *ledger) event(number, key int) outbox.Event {
	id := l.firstID
	binary.BigEndian.PutUint32(id[12:], uint32(number))
	data := l.text[number%payloads:][:l.payloadBytes-rig.MinPayloadBytes]
	return outbox.Event{
		ID: id, AggregateType: l.topicNames[key%l.topics], AggregateID: keyPrefix + strconv.Itoa(key), Type: eventType,
		Payload: slices.Concat([]byte(`{"data":"`), data, []byte(`"}`)),
	}
}

func numberOf(id uuid.UUID) int { return int(binary.BigEndian.Uint32(id[12:])) }

func (l *ledger) committing(events []outbox.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range events {
		l.writes[numberOf(event.ID)].committing = time.Since(l.start)
	}
}

// dueOnSchedule has events timed from their schedules' times.
func (l *ledger) dueOnSchedule(events []outbox.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range events {
		l.writes[numberOf(event.ID)].committing = event.Schedule.At.Sub(l.start)
	}
}

// delivered leaves what is malformed at a value that the checker finds wrong.
func (l *ledger) delivered(topic int, id string, header func(name string) string, body []byte) {
	d := delivery{
		at: time.Since(l.start), topic: topic,
		body: maphash.Bytes(l.seed, body), headers: maphash.String(l.seed, header(outbox.HeaderEventType)),
	}
	d.id, _ = uuid.Parse(id)
	d.sequence, _ = strconv.ParseInt(header(outbox.HeaderSequence), 10, 64)
	var err error
	if d.key, err = strconv.Atoi(strings.TrimPrefix(header(outbox.HeaderAggregateID), keyPrefix)); err != nil {
		d.key = -1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deliveries = append(l.deliveries, d)
}

func (l *ledger) counts() (written, delivered int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.writes), len(l.deliveries)
}

// verdict allows no duplicates, as no trial has a fault.
func (l *ledger) verdict() history.Verdict { return l.verdictOn(func(int, write) bool { return true }) }

// verdictSoFar is for a consumer that was stopped early. It leaves out the events after each key's last delivered one.
func (l *ledger) verdictSoFar() history.Verdict {
	end := map[int]int{}
	for _, d := range l.deliveries {
		end[d.key] = max(end[d.key], numberOf(d.id)+1)
	}
	return l.verdictOn(func(number int, w write) bool { return number < end[w.key] })
}

func (l *ledger) verdictOn(isOwed func(number int, w write) bool) history.Verdict {
	l.mu.Lock()
	defer l.mu.Unlock()
	records := make([]history.Record, 0, len(l.writes)+1+len(l.deliveries))
	for number, w := range l.writes {
		if !isOwed(number, w) {
			continue
		}
		e := l.event(number, w.key)
		records = append(records, history.Record{
			Kind: history.Enqueued, At: w.committing, ID: e.ID, Key: history.Key{Topic: e.AggregateType, AggregateID: e.AggregateID},
			Body: maphash.Bytes(l.seed, e.Payload), Headers: maphash.String(l.seed, e.Type),
		})
	}
	records = append(records, history.Record{Kind: history.Committed}) // A write that fails ends the trial.
	for _, d := range l.deliveries {
		records = append(records, history.Record{
			Kind: history.Delivered, At: d.at, ID: d.id,
			Key:  history.Key{Topic: l.topicNames[d.topic], AggregateID: keyPrefix + strconv.Itoa(d.key)},
			Body: d.body, Headers: d.headers, Sequence: d.sequence,
		})
	}
	return history.Check(records, history.Options{})
}

// delays are milliseconds from COMMIT to the consumer, sorted.
type delays []float64

// delaysOf covers the deliveries from a position on, of the keys that match.
func (l *ledger) delaysOf(from int, matches func(key int) bool) (sorted delays) {
	l.mu.Lock()
	deliveries, writes := l.deliveries[from:], l.writes
	l.mu.Unlock()
	for _, d := range deliveries {
		if matches(d.key) {
			sorted = append(sorted, milliseconds(d.at-writes[numberOf(d.id)].committing))
		}
	}
	slices.Sort(sorted)
	return sorted
}

func anyKey(int) bool { return true }

func (d delays) p50() float64 { return d[len(d)/2] }
func (d delays) p99() float64 { return d[len(d)*99/100] }

func milliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }

func TestTheLedgerShowsFaultsToTheChecker(t *testing.T) {
	judge := func(change func(*outbox.Event), order ...int) history.Verdict {
		l := newLedger(standard)
		events := []outbox.Event{l.next(7), l.next(7)}
		change(&events[0])
		for _, i := range order {
			msg := withFewHeaders(events[i])
			l.delivered(0, msg.UUID, msg.Metadata.Get, msg.Payload)
		}
		return l.verdict()
	}
	unchanged := func(*outbox.Event) {}
	require.NoError(t, judge(unchanged, 0, 1).Err())
	require.Equal(t, 1, judge(unchanged, 1).Lost)
	require.Equal(t, 1, judge(unchanged, 1, 0).Reordered)
	require.Equal(t, 1, judge(unchanged, 0, 1, 1).Duplicates)
	require.Equal(t, 1, judge(func(e *outbox.Event) { e.Payload[20] = 'x' }, 0, 1).Corrupt)
	require.Equal(t, 1, judge(func(e *outbox.Event) { e.AggregateID = "7th" }, 0, 1).Corrupt)
	require.Equal(t, 1, judge(func(e *outbox.Event) { e.Type = "" }, 0, 1).Corrupt)
}
