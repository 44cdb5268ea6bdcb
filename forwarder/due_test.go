package forwarder_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/source"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func eventAfter(delay time.Duration, label string) outbox.Event {
	e := event("t", "k", label)
	e.Schedule.After = delay
	return e
}

func TestAScheduledEventIsSentOnceDueAndHoldsNothingBack(t *testing.T) {
	for name, config := range map[string]forwarder.Config{
		"listening": {}, "polling": forwarder.WithoutPolling(forwarder.Config{PollOnly: true}),
	} {
		t.Run(name, func(t *testing.T) {
			db, broker, _ := running(t, config)
			db.Commit(eventAfter(time.Hour, "later"), eventAfter(300*time.Millisecond, "soon"), event("t", "k", "now"))
			broker.waitFor(t, "soon")
			require.Equal(t, []string{"now", "soon"}, broker.labels())
			db.WaitUntilDrained()
			require.Equal(t, 1, db.Count(
				"outbox_history h, outbox_scheduled s WHERE h.event_type = 'soon' AND finished_at >= scheduled_at + interval '300 ms'"))
		})
	}
}

// pacedStore notes whether a batch of due events was asked for before the relay had looked at an earlier one.
type pacedStore struct {
	inner
	beforeLast, last, lookedAt atomic.Int64
	hurried                    atomic.Bool
}

func (p *pacedStore) Source() source.Source { return p }

func (p *pacedStore) EnqueueDue(ctx context.Context) (driver.DueBatch, error) {
	if p.lookedAt.Load() != p.beforeLast.Load() {
		p.hurried.Store(true)
	}
	batch, err := p.inner.EnqueueDue(ctx)
	if batch.More {
		p.beforeLast.Store(p.last.Swap(batch.Last))
	}
	return batch, err
}

func (p *pacedStore) IsPending(ctx context.Context, sequence int64) (bool, error) {
	p.lookedAt.Store(sequence)
	return p.inner.IsPending(ctx, sequence)
}

func TestABurstOfDueEventsIsPacedAndStillEntersInAnOutage(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{down: true}
	db.Exec(`INSERT INTO outbox_scheduled (deliver_at, aggregate_id, event_type, payload)
	         SELECT now(), n % 500, 'e', '{}' FROM generate_series(1, 3500) n`)
	paced := &pacedStore{inner: db.Store.Source()}
	start(t, paced, broker, forwarder.Config{})
	db.WaitForCount(0, "outbox_scheduled")
	require.False(t, paced.hurried.Load())
	broker.setDown(false)
	db.WaitUntilDrained()
	broker.requireOnceInOrder(t, 3500)
}

func TestARelayThatCannotEnqueueDueEventsSaysSoAndSendsTheRest(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &scriptedBroker{}
	role, url := db.Role(store.DutyRelay)
	events, err := store.New(testenv.Pool(t, url), store.Config{})
	require.NoError(t, err)
	db.Exec("REVOKE INSERT ON outbox_events FROM " + role)
	db.Commit(eventAfter(-time.Second, "due"), event("t", "k", "now"))
	r := start(t, events, broker, forwarder.Config{})
	broker.waitFor(t, "now")
	testenv.WaitFor(t, "the log to say why", func() bool { return strings.Contains(r.Logged(), "scheduled events cannot be enqueued") })
	db.Exec("GRANT INSERT ON outbox_events TO " + role)
	broker.waitFor(t, "due")
}
