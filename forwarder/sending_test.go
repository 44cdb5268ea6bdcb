package forwarder

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/source"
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
	s := &sender{schedule: newSchedule(config, transports.Traits{}, newJournal(config.Logger)), now: time.Now()}
	s.sizes.batch, s.leaseUntil = 4, s.now.Add(time.Hour)
	return s
}

// read adds an event, of a key of its own, for each letter. That is its topic.
func (s *sender) read(topics string, size int) {
	for _, topic := range topics {
		s.sequence++
		s.add(source.Record{Ref: source.Ref{Sequence: s.sequence}, Key: source.Key{Topic: string(topic), AggregateID: fmt.Sprint(s.sequence)}, Size: size}, s.now)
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

func TestHugeEventsGoOneAtATime(t *testing.T) {
	s := newSender(t)
	s.read("a", hugeBytes+1)
	first := s.next()
	s.read("b", 1)
	s.read("c", hugeBytes+1)
	require.Equal(t, "b", s.finish(s.next()))
	require.Nil(t, s.next())
	require.Equal(t, "a", s.finish(first))
	require.Equal(t, "c", s.finish(s.next()))
}

func TestATrickleIsRecordedInFewCommitsAndAFloodAtOnce(t *testing.T) {
	s := newSender(t)
	record := func(topics string) (int, time.Time) {
		s.read(topics, 1)
		s.finish(s.next())
		events, retryAt := s.takeAcknowledged(s.now)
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
