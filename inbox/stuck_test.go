package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// hangs has the ways in which a handler does not return.
var hangs = map[string]func(ctx context.Context, t *testing.T, tx pgx.Tx) error{
	"on its context": func(ctx context.Context, _ *testing.T, _ pgx.Tx) error {
		<-ctx.Done()
		return ctx.Err()
	},
	"past its context": func(_ context.Context, t *testing.T, _ pgx.Tx) error { //nolint:unparam // It claims success.
		<-t.Context().Done()
		return nil
	},
	"in a query": func(ctx context.Context, _ *testing.T, tx pgx.Tx) error {
		_, err := tx.Exec(context.WithoutCancel(ctx), "SELECT pg_sleep(600)")
		return err
	},
}

// hangingOn leaves an effect, and then hangs if the message has the label "hung".
func hangingOn(t *testing.T, hang func(context.Context, *testing.T, pgx.Tx) error) inbox.Handler[pgx.Tx] {
	return func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if err := apply(ctx, tx, msg); err != nil || string(msg.Payload) != "hung" {
			return err
		}
		return hang(ctx, t, tx)
	}
}

func (r *rig) awaitSubscription(what string, holds func(store.SubscriptionStatus) bool) (found store.SubscriptionStatus) {
	r.t.Helper()
	testenv.WaitFor(r.t, what, func() bool {
		status, err := r.Store.Status(r.t.Context())
		require.NoError(r.t, err)
		if len(status.Subscriptions) != 1 {
			return false
		}
		found = status.Subscriptions[0]
		return holds(found)
	})
	return found
}

func TestAHandlerThatOutlastsItsTimeOutSpendsAnAttempt(t *testing.T) {
	for name, hang := range hangs {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			f, _ := consume(t, r.inbox(inbox.Config{HandlerTimeout: time.Second, MaxAttempts: 2}), hangingOn(t, hang))
			f.send(t, labelled("k", "hung"), labelled("k", "behind"), labelled("other", "flows"))
			dead := r.deadLetters(1)[0]
			require.Equal(t, 2, dead.Attempts)
			require.Contains(t, dead.LastError, "time-out of 1s")
			r.requireEffects("flows")
			require.Equal(t, name == "past its context", strings.Contains(r.log.Logged(), "ignores its context"))
		})
	}
}

func TestATimeOutFreesTheOnlyConnectionOfADatabaseSQLPool(t *testing.T) {
	r := newRig(t)
	db, err := sql.Open("pgx", r.url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	db.SetMaxOpenConns(1)
	events, err := store.NewSQL(db, store.Config{})
	require.NoError(t, err)
	in, err := inbox.NewSQL(events, db, r.config(inbox.Config{HandlerTimeout: 10 * time.Millisecond, MaxAttempts: 1}))
	require.NoError(t, err)
	f, _ := consume(t, in, func(context.Context, *sql.Tx, *message.Message) error {
		<-t.Context().Done()
		return nil
	})
	f.send(t, labelled("k", "hung"))
	require.Contains(t, r.deadLetters(1)[0].LastError, "time-out")
}

func TestAStuckHandlerIsLoggedAndReportedAndAnOperatorCanParkItsEvent(t *testing.T) {
	ways := map[string]func(context.Context, *testing.T, pgx.Tx) error{
		"in an outage": func(context.Context, *testing.T, pgx.Tx) error { return inbox.Outage(errors.New("tax service down")) },
	}
	maps.Copy(ways, hangs)
	for name, hang := range ways {
		t.Run(name, func(t *testing.T) {
			r, hung := newRig(t), labelled("k", "hung")
			hung.Metadata["event_type"] = "order.paid"
			id := uuid.MustParse(hung.UUID)
			require.ErrorContains(t, r.Store.ParkInHand(t.Context(), "inventory", id), "no process")
			in, from := r.inbox(inbox.Config{}), newStream(0, labelled("a", "before"), hung, labelled("k", "behind"), labelled("b", "after"))
			in.SetSlowHandler(500 * time.Millisecond)
			stop := consumeStream(t, in, from, hangingOn(t, hang))

			stuck := r.awaitSubscription("a stuck event", func(s store.SubscriptionStatus) bool {
				return s.Oldest != nil && s.Oldest.ID == id && s.Oldest.Stuck
			})
			require.Equal(t, []string{"inventory", topic, "order.paid", "k"},
				[]string{stuck.Consumer, stuck.Topic, stuck.Oldest.Type, stuck.Oldest.AggregateID})
			require.Equal(t, []int{1, 1}, []int{stuck.Processes, stuck.InHand})
			require.GreaterOrEqual(t, *stuck.LagMessages, int64(3))
			require.WithinRange(t, stuck.LastProgressAt, stuck.LastSeenAt.Add(-time.Minute), stuck.LastSeenAt)
			if name == "in an outage" {
				require.Equal(t, "tax service down", stuck.Error)
			} else {
				testenv.WaitFor(t, "a warning", func() bool {
					return strings.Contains(r.log.Logged(), "its key waits\" consumer=inventory id="+hung.UUID)
				})
			}

			require.NoError(t, r.StoreAs(store.DutyOperator, store.Config{}).ParkInHand(t.Context(), "inventory", id))
			require.Equal(t, "an operator has parked it", r.deadLetters(1)[0].LastError)
			from.awaitAcks(t)
			r.requireEffects("before", "after")
			stop()
			stopped := r.awaitSubscription("the end", func(s store.SubscriptionStatus) bool { return s.Processes == 0 })
			require.Nil(t, stopped.Oldest)
			require.True(t, stopped.LastProgressAt.After(stuck.LastProgressAt))
			require.Zero(t, r.Count("outbox_in_hand"))
		})
	}
}

func TestAStuckBatchIsReportedWithItsSize(t *testing.T) {
	r, from := newRig(t), newStream(0, labelled("a", "sound"), labelled("b", "hung"), labelled("c", "sound"))
	consumeBatches(t, r.inbox(inbox.Config{}), from, inbox.BatchConfig{Size: 3, Wait: time.Hour},
		forEach(hangingOn(t, hangs["on its context"])))
	r.awaitSubscription("the batch", func(s store.SubscriptionStatus) bool { return s.Oldest != nil && s.Oldest.BatchSize == 3 })
}

// named is a subscriber with a consumer's name of its own, under which alone it has no lag.
type named struct {
	*stream
	name string
}

func (s named) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	delivery.NameConsumer(ctx, s.name)
	return s.stream.Subscribe(ctx, topic)
}

func (s named) Lag(_ context.Context, consumer, _ string) (int64, error) {
	if consumer == s.name {
		return 0, nil
	}
	return 60, nil
}

func TestASubscriberWithAnotherNameIsPointedOutAndItsOwnLagReported(t *testing.T) {
	r := newRig(t)
	in := r.inbox(inbox.Config{})
	testenv.Background(t, func(ctx context.Context) error { return in.Consume(ctx, named{newStream(0), "stock"}, topic, apply) })
	require.Zero(t, *r.awaitSubscription("a lag", func(s store.SubscriptionStatus) bool { return s.LagMessages != nil }).LagMessages)
	require.Contains(t, r.log.Logged(), "subscriber=stock")
}

// A role that was given its grants by hand, for the tables of schema 1, loses only the reports.
func TestAConsumerWorksWithoutGrantsOnItsReports(t *testing.T) {
	r := newRig(t)
	r.Exec("REVOKE ALL ON outbox_subscriptions, outbox_in_hand FROM " + r.role)
	in := r.inbox(inbox.Config{})
	f, _ := consume(t, in, apply)
	f.send(t, labelled("k", "handled"))
	r.requireEffects("handled")
	require.Contains(t, r.log.Logged(), "cannot report its state")
	_, err := in.Prune(t.Context())
	require.NoError(t, err)
}
