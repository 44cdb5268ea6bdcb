package sqlstores

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/sqlite"
)

// consume runs an inbox on an in-process broker, and returns the function that sends it a message and waits for the ack.
func consume(t *testing.T, events *store.Store, db *sql.DB, config inbox.Config, handle inbox.Handler[*sql.Tx]) func(id, key string) {
	t.Helper()
	config.Consumer, config.RetryBackoff, config.PollInterval = "c", time.Millisecond, 10*time.Millisecond
	in, err := inbox.NewSQL(events, db, config)
	require.NoError(t, err)
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	subscribed := make(chan struct{})
	testenv.Background(t, func(ctx context.Context) error { return in.Consume(ctx, announcing{channel, subscribed}, "t", handle) })
	<-subscribed
	return func(id, key string) {
		msg := message.NewMessage(id, nil)
		msg.Metadata[outbox.HeaderAggregateID] = key
		require.NoError(t, channel.Publish("t", msg))
	}
}

// announcing closes a channel once it has subscribed.
type announcing struct {
	message.Subscriber
	subscribed chan struct{}
}

func (a announcing) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	defer close(a.subscribed)
	return a.Subscriber.Subscribe(ctx, topic)
}

// requireConsumption has a handler fail once, so that its message is parked and retried, and then sends a duplicate.
func requireConsumption(t *testing.T, events *store.Store, db *sql.DB) {
	t.Helper()
	log, handled := &testenv.Log{}, make(chan string, 10)
	var tries atomic.Int32
	send := consume(t, events, db, inbox.Config{Logger: slog.New(slog.NewTextHandler(log, nil))},
		func(_ context.Context, _ *sql.Tx, msg *message.Message) error {
			if tries.Add(1) == 1 {
				return errors.New("not yet")
			}
			handled <- msg.UUID
			return nil
		})
	for _, id := range []string{"1", "2", "1", "3"} {
		send(id, "k")
	}
	require.Equal(t, []string{"1", "2", "3"}, []string{<-handled, <-handled, <-handled})
	require.NotContains(t, log.Logged(), "cannot")
}

func TestAServicesWholeTripRunsInMemory(t *testing.T) {
	for _, driverName := range []string{"sqlite3", "sqlite"} {
		t.Run(driverName, func(t *testing.T) {
			db, err := sql.Open(driverName, ":memory:")
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, db.Close()) })
			events, err := sqlite.New(db, store.Config{})
			require.NoError(t, err)
			require.ErrorContains(t, events.Migrate(t.Context()), "SetMaxOpenConns(1)")
			db.SetMaxOpenConns(1)
			require.NoError(t, events.Migrate(t.Context()))
			require.Empty(t, problems(t, events))

			tx, err := db.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			require.NoError(t, errors.Join(events.EnqueueSQL(t.Context(), tx, testenv.Event("t", "k", "e")), tx.Commit()))
			b := &broker{}
			stop := b.relay(t, events, forwarder.Config{})
			b.await(t, 1)
			requireConsumption(t, events, db)
			stop()
			require.NoError(t, events.CheckSchema(t.Context()), "stopping has not cost the one connection, and so the data")
		})
	}
}

func TestAHandlerThatHangsIsInterruptedAndFreesTheDatabase(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		handled := make(chan string, 1)
		send := consume(t, db.Store, db.DB, inbox.Config{HandlerTimeout: time.Second, MaxAttempts: 1, Logger: slog.New(slog.DiscardHandler)},
			func(_ context.Context, _ *sql.Tx, msg *message.Message) error {
				if msg.UUID == "hangs" {
					<-t.Context().Done()
				}
				handled <- msg.UUID
				return nil
			})
		send("hangs", "a")
		send("flows", "b")
		require.Equal(t, "flows", <-handled)
		require.Equal(t, 1, db.Count("outbox_parked WHERE dead_at IS NOT NULL"))
	})
}
