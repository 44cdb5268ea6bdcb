package rabbitmq_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

type pgxInbox = inbox.Inbox[pgx.Tx]

// consumeFunc runs a handler on a topic until ctx ends.
type consumeFunc func(context.Context, *pgxInbox, message.Subscriber, string, inbox.Handler[pgx.Tx]) error

func directly(ctx context.Context, in *pgxInbox, from message.Subscriber, topic string, handle inbox.Handler[pgx.Tx]) error {
	return in.Consume(ctx, from, topic, handle)
}

func byRouter(ctx context.Context, in *pgxInbox, from message.Subscriber, topic string, handle inbox.Handler[pgx.Tx]) error {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	router.AddMiddleware(in.Middleware)
	router.AddConsumerHandler("c", topic, in.Subscriber(from), in.HandlerFunc(handle))
	return errors.Join(router.Run(ctx), router.Close())
}

func TestAnInboxKeepsAMessageThroughMoreRestartsThanAPolicyAllows(t *testing.T) {
	server, prefix := rabbitmqtest.Shared(t), testenv.Name()
	require.NoError(t, server.Control(t.Context(), "set_policy", prefix, "^"+prefix, `{"delivery-limit": 3}`))
	for name, consume := range map[string]consumeFunc{"Consume": directly, "router": byRouter} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, topic := testenv.NewDatabase(t), prefix+name
			db.Exec("CREATE TABLE effects (n bigint GENERATED ALWAYS AS IDENTITY, label text)")
			in, err := inbox.New(db.Store, db.Pool, inbox.Config{Consumer: "c", MaxAttempts: 1, PollInterval: 10 * time.Millisecond})
			require.NoError(t, err)
			start := func(handle inbox.Handler[pgx.Tx]) (stop func()) {
				subscriber := underTest.OpenSubscriber(t, server.URL(), "c")
				stopConsuming := testenv.Background(t, func(ctx context.Context) error {
					return consume(ctx, in, subscriber, topic, handle)
				})
				return func() {
					stopConsuming()
					require.NoError(t, subscriber.Close())
				}
			}
			require.NoError(t, underTest.OpenSubscriber(t, server.URL(), "c").SubscribeInitialize(topic))
			tt.Publish(t, underTest.Open(t, server.URL()), topic, "k", "first", "second", "third")

			for range 6 {
				inHand := make(chan string, 1)
				stop := start(func(ctx context.Context, _ pgx.Tx, msg *message.Message) error {
					inHand <- string(msg.Payload)
					<-ctx.Done()
					return ctx.Err()
				})
				testenv.WaitFor(t, "a message in hand", func() bool { return len(inHand) > 0 })
				stop()
				require.Equal(t, "first", <-inHand)
			}
			start(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
				_, err := tx.Exec(ctx, "INSERT INTO effects (label) VALUES ($1)", string(msg.Payload))
				return err
			})
			db.WaitForCount(3, "effects")
			require.Equal(t, []string{"first", "second", "third"}, testenv.Column[string](db, "SELECT label FROM effects ORDER BY n"))
		})
	}
}

func TestAnInboxThatReadsAheadKeepsAllThroughMoreRestartsThanAPolicyAllows(t *testing.T) {
	t.Parallel()
	topic, db := newTopic(t, amqp.QueueTypeQuorum), testenv.NewDatabase(t)
	require.NoError(t, rabbitmqtest.Shared(t).Control(t.Context(), "set_policy", topic.name, "^"+topic.name, `{"delivery-limit": 2}`))
	db.Exec("CREATE TABLE effects (n bigint GENERATED ALWAYS AS IDENTITY, label text)")
	in, err := inbox.New(db.Store, db.Pool, inbox.Config{Consumer: "c", MaxAttempts: 1, PollInterval: 10 * time.Millisecond})
	require.NoError(t, err)
	settings, payloads := transports.SubscriberConfig{Consumer: "c", Concurrency: 1}, numbered(200)
	require.NoError(t, topic.open(settings).SubscribeInitialize(topic.name))
	topic.publish(payloads...)

	// The handler hangs, and so keeps the only slot. What comes back must be parked all the same.
	for restarts := range 4 {
		subscriber, inHand := topic.open(settings), make(chan string, 1)
		stop := testenv.Background(t, func(ctx context.Context) error {
			return in.Consume(ctx, subscriber, topic.name, func(ctx context.Context, _ pgx.Tx, msg *message.Message) error {
				inHand <- string(msg.Payload)
				<-ctx.Done()
				return ctx.Err()
			})
		})
		testenv.WaitFor(t, "a message in hand, and all that came back to be parked", func() bool {
			lag, err := subscriber.Lag(t.Context(), "c", topic.name)
			return len(inHand) > 0 && err == nil && (restarts == 0 || lag == 0)
		})
		stop()
		require.NoError(t, subscriber.Close())
		require.Equal(t, "0", <-inHand)
	}
	subscriber := topic.open(settings)
	testenv.Background(t, func(ctx context.Context) error {
		return in.Consume(ctx, subscriber, topic.name, func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			_, err := tx.Exec(ctx, "INSERT INTO effects (label) VALUES ($1)", string(msg.Payload))
			return err
		})
	})
	db.WaitForCount(len(payloads), "effects")
	require.Equal(t, payloads, testenv.Column[string](db, "SELECT label FROM effects ORDER BY n"))
}
