package cli

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func TestAwaitAndAConsumersDeadLetters(t *testing.T) {
	producer, consumer, url, topic := testenv.NewDatabase(t), testenv.NewDatabase(t), redistest.Shared(t).URL(), testenv.Name()
	await := []string{"await", "--database-url", producer.URL, "--inbox-url", consumer.URL, "--consumer", "inventory", "--topic", topic}
	code, _, stderr := run(t.Context(), await...)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "no such published events")
	producer.Fill(topic, "k", 2, 6)
	relayAll(t, producer, "--broker-url", url)
	code, _, stderr = run(t.Context(), append(await, "--timeout", "2s")...)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "yet to take in 6 of 6")
	require.Contains(t, stderr, "check its name")

	quiet := slog.New(slog.DiscardHandler)
	in, err := inbox.New(consumer.Store, consumer.Pool, inbox.Config{Consumer: "inventory", PollInterval: 10 * time.Millisecond, Logger: quiet})
	require.NoError(t, err)
	subscriber, err := brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "inventory", Logger: quiet})
	require.NoError(t, err)
	defer subscriber.Close()
	var mended atomic.Bool
	var handled atomic.Int32
	var consuming sync.WaitGroup
	defer consuming.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	consuming.Go(func() {
		assert.NoError(t, in.Consume(ctx, subscriber, topic, func(context.Context, pgx.Tx, *message.Message) error {
			if !mended.Load() {
				return inbox.Permanent(errors.New("no such \x1b item"))
			}
			handled.Add(1)
			return nil
		}))
	})
	require.Equal(t, "inventory has taken in all 6 events.\n", succeed(t, await...))

	_, operator := consumer.Role(store.DutyOperator)
	t.Setenv("OUTBOX_DATABASE_URL", operator)
	require.Regexp(t, `inventory +`+topic+` +2 +4`, succeed(t, "status"))
	_, stdout, _ := run(t.Context(), "doctor")
	require.Regexp(t, `PROBLEM.*"inventory"`, stdout)
	require.Regexp(t, `inventory.*no such \\x1b item`, succeed(t, "dead", "list"))
	dead := decoded[[]store.StoredEvent](t, "dead", "list", "--consumer", "inventory", "--aggregate-id", "k1")
	require.Len(t, dead, 1)
	require.Contains(t, succeed(t, "dead", "show", dead[0].ID.String()), `{"n" : 1}`)
	require.Equal(t, "0 dead letters retried.\n", succeed(t, "dead", "retry", "--consumer", "billing", "--all"))
	mended.Store(true)
	require.Equal(t, "1 dead letter discarded.\n", succeed(t, "dead", "discard", "--consumer", "inventory", dead[0].ID.String()))
	require.Equal(t, "1 dead letter retried.\n", succeed(t, "dead", "retry", "--consumer", "inventory", "--all"))
	testenv.WaitFor(t, "all but the discarded one", func() bool { return handled.Load() == 5 })
}
