package routing_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/cloudevents"
	"github.com/outbox/outbox/transports/routing"
)

type lagging struct {
	fake
	lag int64
}

func (l *lagging) Lag(context.Context, string, string) (int64, error) { return l.lag, l.ping }

func TestALagIsAskedOfTheBrokersThatHaveATopicUnderThatName(t *testing.T) {
	a, b := &lagging{lag: 7}, &lagging{lag: 3}
	wrapped, err := cloudevents.Wrap(b, "/shop")
	require.NoError(t, err)
	router := newRouter(t, a, wrapped,
		routing.Route{Topic: "audit.login", To: toA, Rename: "logins"},
		routing.Route{Topic: "audit.*", To: toB, Rename: "old.{topic}.{topic}"},
		routing.Route{Topic: "order", To: toBoth},
		routing.Route{Topic: "o*", To: toA})
	for topic, want := range map[string]int64{
		"logins": 7, "old.audit.x.audit.x": 3, "order": 3, "other": 7, "old.audit.x.audit.y": 7, "old.audit.login.audit.login": 7,
	} {
		lag, err := router.Lag(t.Context(), "c", topic)
		require.NoError(t, err, topic)
		require.Equal(t, want, lag, topic)
	}
	for _, topic := range []string{"audit.x", "", "x"} {
		_, err = router.Lag(t.Context(), "c", topic)
		require.ErrorIs(t, err, errors.ErrUnsupported, topic)
	}

	b.ping = transports.ErrUnavailable
	lag, err := router.Lag(t.Context(), "c", "order")
	require.NoError(t, err, "the mirror's other side answers")
	require.EqualValues(t, 7, lag)
	_, err = router.Lag(t.Context(), "c", "old.audit.x.audit.x")
	require.ErrorContains(t, err, `broker "b"`)
}
