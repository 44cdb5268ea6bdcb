package inbox_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/sony/gobreaker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestARouterWithAThrottleAndACircuitBreaker(t *testing.T) {
	r, f := newRig(t), make(feed)
	in := r.inbox(inbox.Config{MaxAttempts: 2, RetryBackoff: time.Hour})
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	breaker := middleware.NewCircuitBreaker(gobreaker.Settings{Timeout: time.Second, ReadyToTrip: func(gobreaker.Counts) bool { return true }})
	router.AddMiddleware(middleware.NewThrottle(1000, time.Second).Middleware, in.Middleware, breaker.Middleware)
	var mended atomic.Bool
	router.AddConsumerHandler("inventory", topic, in.Subscriber(f), in.HandlerFunc(failWhile(&mended, errFailed)))
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	<-router.Running()

	first := labelled("a", "first")
	f.send(t, first, first, labelled("a", "bad"), labelled("b", "meets the open breaker"), labelled("a", "held"))
	r.requireEffects("first", "meets the open breaker")
	require.Contains(t, r.log.Logged(), gobreaker.ErrOpenState.Error())
	require.Equal(t, []int{1, 0}, testenv.Column[int](r.Database, "SELECT attempts FROM outbox_parked ORDER BY sequence"))
	mended.Store(true)
	r.Exec("UPDATE outbox_parked SET due_at = now()")
	r.requireEffects("first", "meets the open breaker", "bad", "held")
	require.NoError(t, router.Close())
}

func TestARouterThatIsWiredWronglySaysHow(t *testing.T) {
	r, f := newRig(t), make(feed)
	in := r.inbox(inbox.Config{})
	producing := in.Middleware(func(msg *message.Message) ([]*message.Message, error) { return []*message.Message{msg}, nil })
	_, err := producing(labelled("k", ""))
	require.ErrorContains(t, err, "inbox.Subscriber")
	require.ErrorContains(t, in.HandlerFunc(apply)(labelled("k", "")), "Middleware")

	subscriber := in.Subscriber(f)
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	f <- labelled("k", "")
	produced, err := producing(<-messages)
	require.NoError(t, err)
	require.Empty(t, produced)
	require.Contains(t, r.deadLetters(1)[0].LastError, "enqueue events in it instead")
}

func TestHandlersByTypeAndVersion(t *testing.T) {
	type paidV1 struct{ Euros int }
	type paidV2 struct{ Cents int }
	var cents []int
	v1 := inbox.On("order.paid", 1, func(_ context.Context, _ pgx.Tx, e inbox.Event[paidV1]) error {
		cents = append(cents, 100*e.Payload.Euros)
		return nil
	})
	v2 := inbox.On("order.paid", 2, func(_ context.Context, _ pgx.Tx, e inbox.Event[paidV2]) error {
		cents = append(cents, e.Payload.Cents)
		return errors.New(e.AggregateID)
	})
	handle, err := inbox.ByType(v1, v2)
	require.NoError(t, err)
	r := newRig(t)
	f, stop := consume(t, r.inbox(inbox.Config{RetryBackoff: time.Hour}), handle)
	for _, c := range [][4]string{
		{"a", "order.paid", "", `{"euros": 2, "added later": true}`},
		{"b", "order.paid", "2", `{"cents": 7}`},
		{"c", "order.shipped", "1", "anything"},
		{"d", "order.paid", "3", "{}"},
		{"e", "order.paid", "1", `{"euros": "secret"}`},
		{"f", "order.paid", "1", "secret"},
		{"g", "", "", "{}"},
	} {
		msg := labelled(c[0], c[3])
		msg.Metadata[outbox.HeaderEventType], msg.Metadata[outbox.HeaderSchemaVersion] = c[1], c[2]
		f.send(t, msg)
	}
	stop()
	require.Equal(t, []int{200, 7}, cents)
	require.Equal(t, []string{
		"b",
		`there is no case for version "3" of "order.paid"; deploy a consumer that has one`,
		`dead: the payload does not fit inbox_test.paidV1: field "Euros" must be a int`,
		"dead: the payload does not fit inbox_test.paidV1: it is not valid JSON at byte 1",
		"dead: the message has no event_type header",
	}, testenv.Column[string](r.Database, "SELECT CASE WHEN dead_at IS NULL THEN '' ELSE 'dead: ' END || last_error FROM outbox_parked ORDER BY sequence"))

	_, err = inbox.ByType(v1, v1)
	require.ErrorContains(t, err, "two cases")
	_, err = inbox.ByType(inbox.On[pgx.Tx, paidV1]("order.paid", 1, nil))
	require.ErrorContains(t, err, "needs")
}

func TestAHandlerThatOutlastsATimeoutMiddlewareSpendsAnAttempt(t *testing.T) {
	r, f := newRig(t), make(feed)
	in := r.inbox(inbox.Config{MaxAttempts: 1})
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(middleware.Timeout(500*time.Millisecond), in.Middleware)
	router.AddConsumerHandler("inventory", topic, in.Subscriber(f), in.HandlerFunc(func(ctx context.Context, tx pgx.Tx, _ *message.Message) error {
		_, err := tx.Exec(ctx, "SELECT pg_sleep(1)")
		return err
	}))
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	defer router.Close()
	f.send(t, labelled("k", ""))
	require.Contains(t, r.deadLetters(1)[0].LastError, "deadline")
}
