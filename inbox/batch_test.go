package inbox_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func consumeBatches[Tx any](t *testing.T, in *inbox.Inbox[Tx], from message.Subscriber, config inbox.BatchConfig, handle inbox.BatchHandler[Tx]) {
	t.Helper()
	testenv.Background(t, func(ctx context.Context) error { return in.ConsumeBatches(ctx, from, topic, config, handle) })
}

func forEach[Tx any](handle inbox.Handler[Tx]) inbox.BatchHandler[Tx] {
	return func(ctx context.Context, tx Tx, messages []*message.Message) error {
		for _, msg := range messages {
			if err := handle(ctx, tx, msg); err != nil {
				return err
			}
		}
		return nil
	}
}

func TestABatchIsOneTransactionWithOneInboxStatement(t *testing.T) {
	r := newRig(t)
	from := newStream(0, inTurns(2, 100)...)
	consumeBatches(t, r.inbox(inbox.Config{}), from, inbox.BatchConfig{Size: 50, Wait: time.Hour}, forEach(apply))
	from.awaitAcks(t)
	r.requireEffectsInKeyOrder(200)
	require.Equal(t, 4, r.Count("(SELECT DISTINCT xmin::text FROM effects) AS transactions"))
	require.Equal(t, 4, r.Count("(SELECT DISTINCT xmin::text, cmin::text FROM outbox_inbox) AS statements"))
}

func TestTheCulpritOfABatchIsParkedAndTheRestGoOnInOrder(t *testing.T) {
	r := newRig(t)
	messages := inTurns(4, 10)
	// Copies come both inside the batch of their originals, and in later ones.
	from := newStream(0, append(append(messages[:2:2], messages...), messages[:10]...)...)
	var isMended atomic.Bool
	consumeBatches(t, r.inbox(inbox.Config{MaxAttempts: 2}), from, inbox.BatchConfig{Size: 16}, forEach(applyThen(func(label string) error {
		if label == "2:003" && !isMended.Load() {
			return errors.New("out of stock")
		}
		return nil
	})))
	from.awaitAcks(t)
	require.Equal(t, "2:003", string(r.deadLetters(1)[0].PayloadBinary))
	r.requireEffectsInKeyOrder(33)
	require.Equal(t, 6, r.Count("outbox_parked WHERE attempts = 0"), "those behind it are not blamed")

	isMended.Store(true)
	_, err := r.Store.RetryDead(t.Context(), store.Filter{Consumer: "inventory", All: true})
	require.NoError(t, err)
	r.requireEffectsInKeyOrder(40)
}

func TestConcurrentBatchesKeepEachKeysOrderThroughFailuresAndOutages(t *testing.T) {
	r, together, flaky := newRig(t), newMeeting(3), failingAtRandom()
	from := newStream(3, inTurns(30, 10)...)
	var calls atomic.Int64
	consumeBatches(t, r.inbox(inbox.Config{MaxAttempts: 100}), from, inbox.BatchConfig{Size: 8},
		func(ctx context.Context, tx pgx.Tx, messages []*message.Message) error {
			defer together.attend(ctx)()
			if calls.Add(1)%10 == 0 {
				return inbox.Outage(errors.New("down"))
			}
			return errors.Join(forEach(apply)(ctx, tx, messages), flaky(""))
		})
	from.awaitAcks(t)
	r.requireEffectsInKeyOrder(300)
	require.Equal(t, 3, together.mostAtOnce())
}

func TestABatchDoesNotWaitForASubscriberThatWaitsForIt(t *testing.T) {
	r, f := newRig(t), make(feed)
	consumeBatches(t, r.inbox(inbox.Config{}), f, inbox.BatchConfig{Wait: time.Hour}, forEach(apply))
	f.send(t, labelled("k", "1"), labelled("k", "2"))
	r.requireEffects("1", "2")
}

func TestABadBatchConfigIsRefused(t *testing.T) {
	in := newRig(t).inbox(inbox.Config{})
	for want, config := range map[string]inbox.BatchConfig{"use 1 to 1000": {Size: 1001}, "Size is -1": {Size: -1}, "Wait is -1s": {Wait: -time.Second}} {
		require.ErrorContains(t, in.ConsumeBatches(t.Context(), make(feed), topic, config, forEach(apply)), want)
	}
}

func TestAHandlerWithoutATransactionHoldsNoConnectionAndKeepsTheOtherPromises(t *testing.T) {
	for _, batchSize := range []int{1, 5} {
		t.Run("", func(t *testing.T) {
			r, together, flaky := newRig(t), newMeeting(4), failingAtRandom()
			messages := inTurns(24, 5)
			handle := forEach(func(ctx context.Context, _ inbox.NoTx, msg *message.Message) error {
				label := string(msg.Payload)
				if label == "0:003" {
					return inbox.Permanent(errors.New("refused"))
				}
				if strings.HasSuffix(label, ":000") {
					defer together.attend(ctx)()
				}
				if err := flaky(""); err != nil {
					return err
				}
				// A batch that fails has had some of its effects, so these must be idempotent.
				_, err := r.Pool.Exec(ctx, "INSERT INTO effects (label) SELECT $1 WHERE $2 OR NOT EXISTS (SELECT FROM effects WHERE label = $1)", label, batchSize == 1)
				return err
			})
			// Two processes get every message, as during a cut-over, and each has one connection for four handlers.
			var streams []*stream
			for range 2 {
				config, err := pgxpool.ParseConfig(r.url + "&pool_max_conns=1")
				require.NoError(t, err)
				events, err := store.New(testenv.PoolWith(t, config), store.Config{})
				require.NoError(t, err)
				in, err := inbox.NewWithoutTx(events, r.config(inbox.Config{MaxAttempts: 100}))
				require.NoError(t, err)
				streams = append(streams, newStream(4, messages...))
				consumeBatches(t, in, streams[len(streams)-1], inbox.BatchConfig{Size: batchSize}, handle)
			}
			for _, from := range streams {
				from.awaitAcks(t)
			}
			require.Equal(t, "0:003", string(r.deadLetters(1)[0].PayloadBinary))
			r.WaitForCount(2, "outbox_parked")
			r.requireEffectsInKeyOrder(len(messages) - 2)
		})
	}
}
