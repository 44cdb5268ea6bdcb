package forwarder

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

// sender drives a schedule by hand, with batches of four.
type sender struct {
	*schedule
	now      time.Time
	sequence int64
}

func newSender(t *testing.T) *sender {
	t.Helper()
	config, err := Config{Logger: slog.New(slog.DiscardHandler)}.resolve()
	require.NoError(t, err)
	s := &sender{schedule: newSchedule(config, defaultSizes, transports.Traits{}, goRuntime{}, newJournal(config.Logger)), now: time.Now()}
	s.sizes.batch = 4
	return s
}

// read adds an event, of a key of its own, for each letter. That gives its topic and shard.
func (s *sender) read(topics string, size int) {
	for _, topic := range topics {
		s.sequence++
		s.add(driver.Record{Ref: driver.Ref{Sequence: s.sequence}, Key: driver.Key{Topic: string(topic), AggregateID: fmt.Sprint(s.sequence)}, Shard: int(topic - 'a'), Size: size}, s.now)
	}
}

func (s *sender) finish(b *batch) (topics string) {
	for _, e := range b.events {
		topics += e.Topic
	}
	s.report(b, make([]error, len(b.events)), healthUnknown, s.now)
	return topics
}

func (s *sender) next() *batch {
	b, _ := s.nextBatch(s.now)
	return b
}

func TestABacklogGoesTopicByTopicAndStarvesNone(t *testing.T) {
	s := newSender(t)
	s.read("abababab", 1)
	require.Equal(t, "aaaa", s.finish(s.next()))
	s.read("aaaa", 1)
	require.Equal(t, "bbbb", s.finish(s.next()))
	require.Equal(t, "aaaa", s.finish(s.next()))
}

func TestAHugeEventFillsTheBufferUntilItFails(t *testing.T) {
	s := newSender(t)
	s.read("a", 16<<20)
	require.False(t, s.hasRoom())
	s.report(s.next(), []error{errors.New("no")}, healthUnknown, s.now)
	require.True(t, s.hasRoom())
}

func TestAKeyIsWithOneRecorderAtATime(t *testing.T) {
	s := newSender(t)
	take := func() ([]driver.Ref, []int64) {
		s.now = s.now.Add(time.Second)
		events, _ := s.takeAcknowledged(s.now)
		var sequences []int64
		for _, event := range events {
			sequences = append(sequences, event.Sequence)
		}
		return events, sequences
	}
	s.read("abab", 1)
	s.finish(s.next())
	first, sequences := take()
	require.Equal(t, []int64{1, 3}, sequences)
	s.read("a", 1)
	s.finish(s.next())
	_, sequences = take()
	require.Equal(t, []int64{2, 4}, sequences)
	_, sequences = take()
	require.Empty(t, sequences)
	s.recorded(first)
	_, sequences = take()
	require.Equal(t, []int64{5}, sequences)
}

func TestATrickleIsRecordedInFewCommitsAndAFloodAtOnce(t *testing.T) {
	s := newSender(t)
	record := func(topics string) (int, time.Time) {
		s.read(topics, 1)
		s.finish(s.next())
		events, retryAt := s.takeAcknowledged(s.now)
		s.recorded(events)
		return len(events), retryAt
	}
	count, _ := record("a")
	require.Equal(t, 1, count)
	count, retryAt := record("aa")
	require.Zero(t, count)
	require.Equal(t, s.now.Add(recordPause), retryAt)
	count, _ = record("aa")
	require.Equal(t, 4, count)
}

// The simulation seldom finds this one.
func TestADrainingKeysFloorWaitsForOpenWriters(t *testing.T) {
	s, key := newSender(t), driver.Key{Topic: "t", AggregateID: "a"}
	s.sizes.perKey = 2
	s.drain([]driver.HeldKey{{Key: key}}, time.Now())
	s.admitKeys(s.planKeyScan(), driver.Page{Floor: 6, Through: []int64{driver.EndOfTable}, Records: []driver.Record{
		{Key: key, Ref: driver.Ref{Sequence: 5}}, {Key: key, Ref: driver.Ref{Sequence: 8}},
	}}, time.Now())
	s.acknowledge(s.keys[key], 2)
	require.Equal(t, []int64{6}, s.planKeyScan().Floors, "7 may yet be committed")
}

// Nor does it often find this one.
func TestARewindReachesADrainingKey(t *testing.T) {
	s, key := newSender(t), driver.Key{Topic: "t", AggregateID: "a"}
	s.sizes.perKey = 2
	s.drain([]driver.HeldKey{{Key: key}}, time.Now())
	s.admitKeys(s.planKeyScan(), driver.Page{Floor: 90, Through: []int64{50}}, time.Now())
	require.Equal(t, []int64{50}, s.planKeyScan().Floors)
	s.lowerFloors(7)
	require.Equal(t, []int64{7}, s.planKeyScan().Floors)
}
