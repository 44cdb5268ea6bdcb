package inbox_test

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// These tests have the broker take a message back, as at a rebalance, from a handler that ignores its context.

// lend delivers a copy of a message, and returns the function that takes it back.
func (f feed) lend(t *testing.T, msg *message.Message) (takeBack func()) {
	ctx, takeBack := context.WithCancel(t.Context())
	lent := msg.Copy()
	lent.SetContext(ctx)
	f <- lent
	return takeBack
}

// hangingOnce leaves an effect, and hangs the first time that it is called. It closes the channel then.
func hangingOnce(t *testing.T) (inbox.Handler[pgx.Tx], <-chan struct{}) {
	var calls atomic.Int64
	hanging := make(chan struct{})
	return applyThen(func(string) error {
		if calls.Add(1) == 1 {
			close(hanging)
			<-t.Context().Done()
		}
		return nil
	}), hanging
}

func TestAHungHandlerLosesItsTransactionWithItsMessage(t *testing.T) {
	r, msg := newRig(t), labelled("k", "once")
	handle, hanging := hangingOnce(t)
	f, _ := consume(t, r.inbox(inbox.Config{}), handle)
	takeBack := f.lend(t, msg)
	<-hanging
	r.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND query LIKE 'INSERT INTO effects%' AND backend_xid IS NOT NULL")
	takeBack()
	r.WaitForCount(0, "pg_stat_activity WHERE datname = current_database() AND query LIKE 'INSERT INTO effects%' AND backend_xid IS NOT NULL")
	r.requireEffects()
}

func TestATimeOutStillEndsAHandlerWhoseMessageWasTakenBack(t *testing.T) {
	r, msg := newRig(t), labelled("k", "once")
	handle, hanging := hangingOnce(t)
	f, _ := consume(t, r.inbox(inbox.Config{HandlerTimeout: 2 * time.Second}), handle)
	takeBack := f.lend(t, msg)
	<-hanging
	takeBack()
	f.send(t, msg, labelled("k", "next"))
	r.requireEffects("once", "next")
}

func TestAnOperatorCanParkAMessageThatCameBackWhileItsHandlerHung(t *testing.T) {
	r, msg := newRig(t), labelled("k", "hung")
	handle, hanging := hangingOnce(t)
	f, _ := consume(t, r.inbox(inbox.Config{}), handle)
	takeBack := f.lend(t, msg)
	<-hanging
	takeBack()
	defer f.lend(t, msg)()
	r.awaitSubscription("the event in hand", func(s store.SubscriptionStatus) bool { return s.InHand == 1 })
	require.NoError(t, r.Store.ParkInHand(t.Context(), "inventory", uuid.MustParse(msg.UUID)))
	require.Equal(t, "an operator has parked it", r.deadLetters(1)[0].LastError)
}

func (r *rig) inboxWithoutTx(config inbox.Config) *inbox.Inbox[inbox.NoTx] {
	r.t.Helper()
	events, err := store.New(testenv.Pool(r.t, r.url), store.Config{})
	require.NoError(r.t, err)
	in, err := inbox.NewWithoutTx(events, r.config(config))
	require.NoError(r.t, err)
	return in
}

func TestAMessageThatComesBackWaitsForItsCallThatIsStillUnderWay(t *testing.T) {
	r, msg := newRig(t), labelled("k", "first")
	var calls atomic.Int64
	calling, release := make(chan struct{}), make(chan struct{})
	f, _ := consume(t, r.inboxWithoutTx(inbox.Config{}), func(_ context.Context, _ inbox.NoTx, msg *message.Message) error {
		if calls.Add(1) == 1 {
			close(calling)
			<-release
		}
		_, err := r.Pool.Exec(t.Context(), effectSQL, string(msg.Payload))
		return err
	})
	takeBack := f.lend(t, msg)
	<-calling
	takeBack()
	defer f.lend(t, msg)()
	// The copy has had the time of these to overtake.
	f.send(t, labelled("a", "other"), labelled("a", "other"), labelled("a", "other"))
	close(release)
	f.send(t, msg, labelled("k", "second"))
	r.requireEffects("other", "other", "other", "first", "second")
}

func TestACallThatWasGivenUpIsNotRecordedWhenItReturns(t *testing.T) {
	r, release := newRig(t), make(chan struct{})
	config := inbox.Config{HandlerTimeout: 10 * time.Millisecond, MaxAttempts: 1}
	f, _ := consume(t, r.inboxWithoutTx(config), func(_ context.Context, _ inbox.NoTx, msg *message.Message) error {
		if string(msg.Payload) == "late" {
			<-release
		}
		return nil
	})
	f.send(t, labelled("k", "late"))
	r.deadLetters(1)
	close(release)
	f.send(t, labelled("a", ""), labelled("a", ""), labelled("a", ""), labelled("k", "behind"))
	require.Equal(t, 2, r.Count("outbox_parked"), "the dead letter stays, and holds its key")
}

func TestACallIsNotMadeUnlessOtherProcessesCanBeKeptFromItsMessage(t *testing.T) {
	r := newRig(t)
	r.Exec("REVOKE ALL ON outbox_in_hand FROM " + r.role)
	var calls atomic.Int64
	f, _ := consume(t, r.inboxWithoutTx(inbox.Config{}), func(context.Context, inbox.NoTx, *message.Message) error {
		calls.Add(1)
		return nil
	})
	msg := labelled("k", "")
	require.False(t, delivery.SendOnce(t.Context(), f, msg.Copy()))
	require.Zero(t, calls.Load())
	require.Contains(t, r.log.Logged(), "outbox_in_hand")
	r.Exec("GRANT ALL ON outbox_in_hand TO " + r.role)
	f.send(t, msg)
	require.EqualValues(t, 1, calls.Load())
}

func TestASuspectThatHangsDoesNotStopTheOthers(t *testing.T) {
	r, hung, other := newRig(t), labelled("k", "hung"), labelled("other", "flows")
	r.Exec(`INSERT INTO outbox_in_hand (consumer, id, marked_at, suspicion)
		SELECT 'inventory', unnest($1::uuid[]), now(), 'suspect'`, []string{hung.UUID, other.UUID})
	in := r.inbox(inbox.Config{})
	in.SetSlowHandler(100 * time.Millisecond)
	handle, hanging := hangingOnce(t)
	f, _ := consume(t, in, handle)
	defer f.lend(t, hung)()
	<-hanging
	f.send(t, other)
	r.requireEffects("flows")
}

// rebalancing is a subscriber whose feeds a test opens and closes.
type rebalancing struct {
	*stream
	dispatchers chan *delivery.Dispatcher
}

func (s rebalancing) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	dispatcher := delivery.NewDispatcher(ctx, 0)
	s.dispatchers <- dispatcher
	return s.Dispatch(ctx, dispatcher, func(ctx context.Context) { <-ctx.Done() })
}

func TestMessagesThatAreTakenBackBehindAHungBatchLeaveMemory(t *testing.T) {
	r, from := newRig(t), rebalancing{newStream(0), make(chan *delivery.Dispatcher, 1)}
	handle, hanging := hangingOnce(t)
	testenv.Background(t, func(ctx context.Context) error {
		return r.inbox(inbox.Config{}).ConsumeBatches(ctx, from, topic, inbox.BatchConfig{}, forEach(handle))
	})
	source := (<-from.dispatchers).NewFeed(t.Context())
	source.Add(labelled("k", "hung"), func() {})
	<-hanging
	waiting := labelled("k", strings.Repeat("x", 1<<20))
	payload := weak.Make(&waiting.Payload[0])
	source.Add(waiting, func() {})
	source.Add(labelled("k", "the one before this is queued"), func() {})
	source.Close()
	testenv.WaitFor(t, "the payload to be collected", func() bool {
		runtime.GC()
		return payload.Value() == nil
	})
}
