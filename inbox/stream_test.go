package inbox_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// stream is a subscriber in memory that reads ahead through the dispatcher, as the brokers' do.
type stream struct {
	*delivery.Subscriptions
	concurrency int
	messages    chan *message.Message
	owed        atomic.Int64
}

func newStream(concurrency int, messages ...*message.Message) *stream {
	s := &stream{Subscriptions: delivery.NewSubscriptions(), concurrency: concurrency, messages: make(chan *message.Message, 10_000)}
	s.publish(messages...)
	return s
}

func (s *stream) publish(messages ...*message.Message) {
	s.owed.Add(int64(len(messages)))
	for _, msg := range messages {
		s.messages <- msg.Copy()
	}
}

func (s *stream) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	dispatcher := delivery.NewDispatcher(ctx, s.concurrency)
	return s.Dispatch(ctx, dispatcher, func(ctx context.Context) {
		source := dispatcher.NewFeed(ctx)
		defer source.Close()
		for {
			select {
			case msg := <-s.messages:
				source.Add(msg, func() { s.owed.Add(-1) })
			case <-ctx.Done():
				return
			}
		}
	})
}

func (s *stream) Close() error {
	s.Subscriptions.Close()
	return nil
}

func (s *stream) Lag(context.Context, string, string) (int64, error) { return s.owed.Load(), nil }

func (s *stream) awaitAcks(t *testing.T) {
	t.Helper()
	testenv.WaitFor(t, "every message to be acknowledged", func() bool { return s.owed.Load() == 0 })
}

// inTurns returns perKey messages for each of some keys, taking the keys in turn. A label is like "3:007".
func inTurns(keys, perKey int) (messages []*message.Message) {
	for n := range perKey {
		for key := range keys {
			messages = append(messages, labelled(fmt.Sprint(key), fmt.Sprintf("%d:%03d", key, n)))
		}
	}
	return messages
}

// requireEffectsInKeyOrder waits for a number of effects, which must be all different and in order within each key.
func (r *rig) requireEffectsInKeyOrder(count int) {
	r.t.Helper()
	r.WaitForCount(count, "effects")
	require.Empty(r.t, testenv.Column[string](r.Database, `
		SELECT label FROM (SELECT label, lag(label) OVER (PARTITION BY split_part(label, ':', 1) ORDER BY n) AS before FROM effects) e
		WHERE before >= label`))
}

// meeting holds its callers until a number of them are there at once, and notes the most that ever were.
type meeting struct {
	want int
	met  chan struct{}

	mu            sync.Mutex
	present, most int
}

func newMeeting(want int) *meeting { return &meeting{want: want, met: make(chan struct{})} }

func (m *meeting) attend(ctx context.Context) (leave func()) {
	m.mu.Lock()
	m.present++
	if m.present == m.want && m.most < m.want {
		close(m.met)
	}
	m.most = max(m.most, m.present)
	m.mu.Unlock()
	select {
	case <-m.met:
	case <-ctx.Done():
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.present--
	}
}

func (m *meeting) mostAtOnce() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.most
}
