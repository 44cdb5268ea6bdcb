package inbox_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func consumeStream[Tx any](t *testing.T, in *inbox.Inbox[Tx], from *stream, handle inbox.Handler[Tx]) (stop func()) {
	t.Helper()
	return testenv.Background(t, func(ctx context.Context) error { return in.Consume(ctx, from, topic, handle) })
}

// failingAtRandom fails about one call in five.
func failingAtRandom() func(string) error {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func(string) error {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(5) == 0 {
			return errors.New("bad luck")
		}
		return nil
	}
}

func TestConcurrentHandlersKeepEachKeysOrderThroughFailures(t *testing.T) {
	for _, onRouter := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			r, together := newRig(t), newMeeting(6)
			messages := inTurns(12, 15)
			from := newStream(6, append(messages, messages[:30]...)...)
			in, flaky := r.inbox(inbox.Config{MaxAttempts: 100}), applyThen(failingAtRandom())
			handle := func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
				defer together.attend(ctx)()
				return flaky(ctx, tx, msg)
			}
			if onRouter {
				router, err := message.NewRouter(message.RouterConfig{}, nil)
				require.NoError(t, err)
				router.AddMiddleware(in.Middleware)
				router.AddConsumerHandler("h", topic, in.Subscriber(from), in.HandlerFunc(handle))
				testenv.Background(t, router.Run)
			} else {
				consumeStream(t, in, from, handle)
			}
			from.awaitAcks(t)
			r.requireEffectsInKeyOrder(len(messages))
			require.Equal(t, 6, together.mostAtOnce(), "parked messages share the subscriber's limit")
		})
	}
}

func TestParkedMessagesAreRetriedInParallel(t *testing.T) {
	r, together := newRig(t), newMeeting(4)
	from := newStream(4, inTurns(8, 2)...)
	var isMended atomic.Bool
	consumeStream(t, r.inbox(inbox.Config{MaxAttempts: 1}), from, func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if !isMended.Load() {
			return errors.New("not yet")
		}
		defer together.attend(ctx)()
		return apply(ctx, tx, msg)
	})
	from.awaitAcks(t)
	isMended.Store(true)
	_, err := r.Store.RetryDead(t.Context(), store.Filter{Consumer: "inventory", All: true})
	require.NoError(t, err)
	r.requireEffectsInKeyOrder(16)
	require.Equal(t, 4, together.mostAtOnce())
}

// Each handler asks the pool for a second connection, which none would get if they all had a first.
func TestASmallPoolIsSlowAndNotStuck(t *testing.T) {
	r, together := newRig(t), newMeeting(2)
	config, err := pgxpool.ParseConfig(r.url + "&pool_max_conns=3")
	require.NoError(t, err)
	pool := testenv.PoolWith(t, config)
	events, err := store.New(pool, store.Config{})
	require.NoError(t, err)
	in, err := inbox.New(events, pool, r.config(inbox.Config{}))
	require.NoError(t, err)
	consumeStream(t, in, newStream(16, inTurns(16, 3)...), func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		defer together.attend(ctx)()
		return errors.Join(pool.Ping(ctx), apply(ctx, tx, msg))
	})
	r.requireEffectsInKeyOrder(48)
	require.Equal(t, 2, together.mostAtOnce())
	require.Contains(t, r.log.Logged(), "connections_needed=17")
}
