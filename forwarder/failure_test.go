package forwarder_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/source"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

func failing(wanted string, outcome error) func(transports.Message) error {
	return func(m transports.Message) error {
		if label(m) == wanted {
			return outcome
		}
		return nil
	}
}

func TestAFailingEventHoldsOnlyItsKeyAndIsKept(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{MaxAttempts: 3, RetryBackoff: time.Millisecond})
	broker.follow(failing("poison", errors.New("bad \x00 and \xff bytes "+strings.Repeat("한", 2000))))
	db.Commit(event("t", "bad0", "poison"))
	db.Fill("t", "bad", 1, 20_000)
	db.Commit(event("t", "good", "other key"), event("u", "bad0", "other topic"))
	db.WaitForCount(1, "outbox_log WHERE status = 'dead' AND attempts = 3 AND last_error LIKE 'bad � and � bytes 한%'")
	db.WaitForCount(2, "outbox_log WHERE status = 'published'")
	require.ElementsMatch(t, []string{"other key", "other topic"}, broker.labels())
	require.Equal(t, 20_000, db.Count("outbox_log WHERE status = 'pending' AND attempts = 0"))

	db.Exec("DELETE FROM outbox_events WHERE event_type = 'poison'")
	db.Fill("t", "bad", 1, 10)
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 20_012)
}

func TestAnEventThatRecoversGoesBeforeItsSuccessors(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{RetryBackoff: 100 * time.Millisecond})
	broker.follow(failing("flaky", errors.New("try later")))
	db.Commit(event("t", "k", "flaky"), event("t", "k", "next"))
	db.WaitForCount(1, "outbox_events WHERE attempts > 0")
	broker.follow(nil)
	db.WaitUntilDrained()
	require.Equal(t, []string{"flaky", "next"}, broker.labels())
	require.Equal(t, 1, db.Count("outbox_log WHERE status = 'published' AND attempts > 0 AND last_error = 'try later'"))
}

func TestARefusingTopicHoldsOnlyItself(t *testing.T) {
	db, broker, r := running(t, forwarder.Config{})
	broker.follow(failing("filled", fmt.Errorf("%w: no such topic", transports.ErrTopicRefused)))
	db.Fill("missing", "k", 500, 20_000)
	db.Commit(event("present", "k1", "flows"))
	broker.waitFor(t, "flows")
	require.Contains(t, r.Logged(), "no such topic")
	broker.follow(nil)
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 20_001)
	require.Zero(t, db.Count("outbox_log WHERE attempts > 0"))
}

func TestARowThatDodgedTheChecksBecomesADeadLetter(t *testing.T) {
	db, broker, _ := running(t, forwarder.Config{})
	db.Exec(`INSERT INTO outbox_events (checked_size, topic, aggregate_id, event_type, payload, headers, created_at) VALUES
		(1, 't', 'a', 'malformed', '{}', '[1]', now()), (1, 't', 'a', 'behind', '{}', NULL, now()),
		(1, 't', 'b', 'timeless', NULL, NULL, 'infinity')`)
	db.WaitForCount(1, "outbox_log WHERE status = 'dead' AND last_error LIKE '%not a JSON object of strings'")
	broker.waitFor(t, "timeless")
	require.Equal(t, []string{"timeless"}, broker.labels())
}

// plainPublisher has no way to say why it fails.
type plainPublisher struct {
	down     atomic.Bool
	failures atomic.Int32
}

func (p *plainPublisher) Publish(_ string, messages ...*message.Message) error {
	if p.down.Load() || messages[0].Metadata[outbox.HeaderEventType] == "poison" {
		p.failures.Add(1)
		return errors.New("it failed")
	}
	return nil
}

func (*plainPublisher) Close() error { return nil }

func TestAWrappedPublishersOutageIsToldFromABadEvent(t *testing.T) {
	t.Parallel()
	db, publisher := testenv.NewDatabase(t), &plainPublisher{}
	publisher.down.Store(true)
	db.Fill("t", "k", 10, 100)
	start(t, db.Store, transports.Wrap(publisher), forwarder.Config{MaxAttempts: 1})
	testenv.WaitFor(t, "several rounds of failure", func() bool { return publisher.failures.Load() >= 40 })
	publisher.down.Store(false)
	db.WaitUntilDrained()
	require.Zero(t, db.Count("outbox_log WHERE attempts > 0"))

	db.Commit(event("t", "bad", "poison"))
	testenv.WaitFor(t, "a dead letter", func() bool {
		db.Commit(event("t", "good", "e"))
		return db.Count("outbox_log WHERE status = 'dead'") == 1
	})
}

// meteredStore counts the bytes that have been read and not yet acknowledged.
type meteredStore struct {
	inner
	held, peak *atomic.Int64
	eventSize  atomic.Int64
}

func (m *meteredStore) Source() source.Source { return m }

func (m *meteredStore) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	session, err := m.inner.Join(ctx, member)
	return meteredSession{session, m}, err
}

func (m *meteredStore) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	defer m.held.Add(-int64(len(events)) * m.eventSize.Load())
	return m.inner.Acknowledge(ctx, events, keepHistory)
}

type meteredSession struct {
	driver.Session
	store *meteredStore
}

func (s meteredSession) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	page, err := s.Session.Scan(ctx, scan)
	for _, record := range page.Records {
		s.store.eventSize.Store(int64(len(record.Payload)))
		s.store.peak.Store(max(s.store.peak.Load(), s.store.held.Add(int64(len(record.Payload)))))
	}
	return page, err
}

func TestMemoryIsCappedInBytes(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const limit, payload = 2 << 20, 300_000
	db, broker := testenv.NewDatabase(t), &scriptedBroker{down: true}
	// These compress to almost nothing in the table.
	db.Exec(`INSERT INTO outbox_events (aggregate_id, event_type, payload)
	         SELECT n::text, 'e', to_json(repeat('x', $1)) FROM generate_series(1, 100) n`, payload)
	metered := &meteredStore{inner: db.Store.Source(), held: new(atomic.Int64), peak: new(atomic.Int64)}
	start(t, metered, broker, forwarder.Config{MaxBufferBytes: limit})
	testenv.WaitFor(t, "the buffer to fill", func() bool { return metered.peak.Load() > limit/2 })
	broker.setDown(false)
	db.WaitUntilDrained()
	require.LessOrEqual(t, metered.peak.Load(), int64(limit+payload))

	db.Exec(`INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('k', 'over the cap', to_json(repeat('x', $1)))`, 2*limit)
	broker.waitFor(t, "over the cap")
}

// hangingBroker answers pings, but no batch that has an event for the topic "hung".
type hangingBroker struct {
	scriptedBroker
	wait    bool
	batches atomic.Int32
}

func (b *hangingBroker) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	b.batches.Add(1)
	if !slices.ContainsFunc(messages, func(m transports.Message) bool { return m.Topic == "hung" }) {
		return b.scriptedBroker.PublishBatch(ctx, messages)
	}
	if b.wait {
		<-ctx.Done()
	}
	return slices.Repeat([]error{transports.ErrUnavailable}, len(messages))
}

func TestATopicThatLooksLikeAnOutageStallsNoOther(t *testing.T) {
	t.Parallel()
	for _, wait := range []bool{true, false} {
		db, broker := testenv.NewDatabase(t), &hangingBroker{wait: wait}
		db.Fill("hung", "k", 10_000, 10_000)
		db.Commit(event("fine", "k", "flows"))
		r := start(t, db.Store, broker, forwarder.Config{PublishTimeout: 200 * time.Millisecond})
		broker.waitFor(t, "flows")
		r.stop()
		require.Less(t, broker.batches.Load(), int32(500))
		require.Zero(t, db.Count("outbox_events WHERE attempts > 0"))
	}
}
