package forwarder_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }

var event = testenv.Event

// scriptedBroker lets a test decide each message's fate, and when. The real brokers
// are in the transports' tests and the end-to-end ones.
type scriptedBroker struct {
	mu     sync.Mutex
	stored []transports.Message
	// script may block. Nil stores everything.
	script func(transports.Message) error
	down   bool
}

func (b *scriptedBroker) Traits() transports.Traits { return transports.Traits{} }

func (b *scriptedBroker) Ping(context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down {
		return transports.ErrUnavailable
	}
	return nil
}

func (b *scriptedBroker) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	outcomes := make([]error, len(messages))
	for i, m := range messages {
		b.mu.Lock()
		script := b.script
		b.mu.Unlock()
		if outcomes[i] = b.Ping(ctx); outcomes[i] == nil && script != nil {
			outcomes[i] = script(m)
		}
		if outcomes[i] == nil {
			b.mu.Lock()
			b.stored = append(b.stored, m)
			b.mu.Unlock()
		}
	}
	return outcomes
}

func (b *scriptedBroker) follow(script func(transports.Message) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.script = script
}

func (b *scriptedBroker) setDown(down bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = down
}

// stall keeps the message with this label in flight until release is called.
func (b *scriptedBroker) stall(t *testing.T, wanted string) (reached <-chan struct{}, release func()) {
	t.Helper()
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	b.follow(func(m transports.Message) error {
		if label(m) != wanted {
			return nil
		}
		arrive()
		select {
		case <-released:
		case <-t.Context().Done():
		}
		return nil
	})
	return arrived, func() { close(released) }
}

func (b *scriptedBroker) messages() []transports.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.stored)
}

func (b *scriptedBroker) labels() (labels []string) {
	for _, m := range b.messages() {
		labels = append(labels, label(m))
	}
	return labels
}

func (b *scriptedBroker) waitFor(t *testing.T, wanted string) {
	t.Helper()
	testenv.WaitFor(t, "the event "+wanted, func() bool { return slices.Contains(b.labels(), wanted) })
}

// requireOnceInOrder checks that count messages came, each key's in rising sequence.
func (b *scriptedBroker) requireOnceInOrder(t *testing.T, count int) {
	t.Helper()
	messages := b.messages()
	require.Len(t, messages, count)
	last := map[[2]string]string{}
	for _, m := range messages {
		key, sequence := [2]string{m.Topic, m.Key}, m.Message.Metadata[outbox.HeaderSequence]
		if len(sequence) < len(last[key]) || len(sequence) == len(last[key]) && sequence <= last[key] {
			t.Fatalf("%v: sequence %s came after %s", key, sequence, last[key])
		}
		last[key] = sequence
	}
}

func label(m transports.Message) string { return m.Message.Metadata[outbox.HeaderEventType] }

type relay struct {
	stop func()
	testenv.Log
}

func start(t *testing.T, events forwarder.Store, broker transports.Transport, config forwarder.Config) *relay {
	t.Helper()
	r := &relay{}
	config.Logger = slog.New(slog.NewTextHandler(r, nil))
	f, err := forwarder.New(events, broker, config)
	require.NoError(t, err)
	r.stop = testenv.Background(t, f.Run)
	t.Cleanup(func() {
		if r.stop(); t.Failed() {
			t.Log(r.Logged())
		}
	})
	return r
}

// running returns a database with one relay on it.
func running(t *testing.T, config forwarder.Config) (*testenv.Database, *scriptedBroker, *relay) {
	t.Helper()
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	return db, broker, start(t, db.Store, broker, config)
}
