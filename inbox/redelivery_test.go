package inbox_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// offerAgain delivers a message once as a redelivery, and reports whether it was acknowledged.
func (f feed) offerAgain(t *testing.T, msg *message.Message) bool {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	return delivery.SendOnce(delivery.AsRedelivery(ctx), f, msg.Copy())
}

func TestARedeliveryIsAcknowledgedBeforeItsHandlerReturnsAndKeepsItsPlace(t *testing.T) {
	r, proceed := newRig(t), make(chan struct{})
	f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 1}), func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if string(msg.Payload) == "a2" {
			select {
			case <-proceed:
			case <-ctx.Done():
			}
		}
		return apply(ctx, tx, msg)
	})
	handled := labelled("a", "a1")
	f.send(t, handled)
	require.True(t, f.offerAgain(t, handled), "a duplicate is dropped")
	require.True(t, f.offerAgain(t, labelled("a", "a2")))
	f.send(t, labelled("a", "a3"), labelled("b", "b1"))
	r.requireEffects("a1", "b1")
	require.Equal(t, []int{0, 0}, testenv.Column[int](r.Database, "SELECT attempts FROM outbox_parked"))
	close(proceed)
	r.requireEffects("a1", "b1", "a2", "a3")
}

func TestARedeliveryThatCannotBeParkedStaysAtTheBroker(t *testing.T) {
	r := newRig(t)
	f, _ := consume(t, r.inbox(inbox.Config{}), apply)
	r.Exec("ALTER TABLE outbox_parked ADD CONSTRAINT broken CHECK (false)")
	msg := labelled("a", "a1")
	acknowledged := make(chan bool, 1)
	go func() { acknowledged <- f.offerAgain(t, msg) }()
	testenv.WaitFor(t, "a warning", func() bool { return strings.Contains(r.log.Logged(), "messages cannot be handled") })
	require.Empty(t, acknowledged)
	r.Exec("ALTER TABLE outbox_parked DROP CONSTRAINT broken")
	require.True(t, <-acknowledged)
	r.requireEffects("a1")
}

func TestParkedMessagesWaitAtTheStartWhileRedeliveriesAreParked(t *testing.T) {
	r := newRig(t)
	var mended atomic.Bool
	f, stop := consume(t, r.inbox(inbox.Config{RetryBackoff: time.Hour}), failWhile(&mended, errFailed))
	f.send(t, labelled("a", "bad"))
	stop()
	r.Exec("UPDATE outbox_parked SET due_at = now()")

	pool := testenv.Pool(t, r.url)
	events, err := store.New(pool, store.Config{})
	require.NoError(t, err)
	in, err := inbox.New(events, pool, inbox.Config{Consumer: "inventory", PollInterval: time.Hour})
	require.NoError(t, err)
	var allParked atomic.Bool
	f, _ = consume(t, in, applyThen(func(string) error {
		assert.True(t, allParked.Load(), "a handler that kills the process would leave the rest at the broker")
		return nil
	}))
	// Redeliveries keep coming for longer than any fixed wait, as those of a wide prefetch do.
	redelivered := labelled("a", "again")
	for began := time.Now(); time.Since(began) < time.Second; {
		require.True(t, f.offerAgain(t, redelivered.Copy()))
	}
	allParked.Store(true)
	r.requireEffects("bad", "again")
}
