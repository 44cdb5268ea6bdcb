package forwarder

// Helpers for the tests of the planner's parts, none of which needs a server.

import (
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const allShards = ^driver.Shards(0)

var (
	epoch      = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	smallSizes = sizes{batch: 4, buffer: 8, perKey: 2}
	keyA       = driver.Key{Topic: "t", AggregateID: "a"}
	keyB       = driver.Key{Topic: "t", AggregateID: "b"}
)

// steadyDelays has no jitter, and grows by the first delay with each failure. The first for an outage is a second.
type steadyDelays struct{}

func (steadyDelays) retryDelay(failures int, first, _ time.Duration) time.Duration {
	return time.Duration(failures) * first
}

func (steadyDelays) outageDelay(failures int) time.Duration {
	return time.Duration(failures) * time.Second
}

func recordOf(key driver.Key, sequence int64, size int) driver.Record {
	return driver.Record{Ref: driver.Ref{Sequence: sequence}, Key: key, Size: size}
}

// queueOf returns a key's queue with an event of one byte for each sequence.
func queueOf(key driver.Key, sequences ...int64) *keyQueue {
	queue := &keyQueue{key: key}
	for _, sequence := range sequences {
		queue.events = append(queue.events, &event{Record: recordOf(key, sequence, 1), queue: queue})
	}
	return queue
}

func sequencesOf(events []*event) (sequences []int64) {
	for _, e := range events {
		sequences = append(sequences, e.Sequence)
	}
	return sequences
}
