package routing_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/routing"
)

// fake answers each message with the error that its payload is listed under.
type fake struct {
	outcomes map[string]error
	traits   transports.Traits
	ping     error
	got      []string
}

func (f *fake) Traits() transports.Traits  { return f.traits }
func (f *fake) Ping(context.Context) error { return f.ping }

func (f *fake) PublishBatch(_ context.Context, messages []transports.Message) (outcomes []error) {
	for _, m := range messages {
		f.got, outcomes = append(f.got, m.Topic), append(outcomes, f.outcomes[string(m.Message.Payload)])
	}
	return outcomes
}

func newRouter(t *testing.T, a, b transports.Transport, routes ...routing.Route) *routing.Router {
	t.Helper()
	router, err := routing.New(routing.Config{Brokers: map[string]transports.Transport{"a": a, "b": b}, Routes: routes})
	require.NoError(t, err)
	return router
}

var toA, toB, toBoth = []string{"a"}, []string{"b"}, []string{"a", "b"}

func TestTheFirstMatchingRouteWins(t *testing.T) {
	a, b := &fake{}, &fake{}
	router := newRouter(t, a, b,
		routing.Route{Topic: "audit.login", To: toA, Rename: "logins"},
		routing.Route{Topic: "audit.*", To: toB, Rename: "old.{topic}.v1"},
		routing.Route{Topic: "order", To: toBoth})
	var batch []transports.Message
	for _, topic := range []string{"audit.login", "audit.{topic}", "order", "orders", "audit.login2"} {
		batch = append(batch, tt.Message(topic, "k", ""))
	}
	tt.RequireOutcomes(t, tt.Send(t, router, batch...), nil, nil, nil, transports.ErrTopicRefused, nil)
	require.Equal(t, []string{"logins", "order"}, a.got)
	require.Equal(t, []string{"old.audit.{topic}.v1", "order", "old.audit.login2.v1"}, b.got)
	require.Equal(t, "audit.login", batch[0].Topic)
}

func TestAMirroredEventIsPublishedOnlyWhenBothHaveIt(t *testing.T) {
	a := &fake{traits: transports.Traits{System: "x", KeepsOrder: true}, outcomes: map[string]error{"a": transports.ErrRejected, "both": transports.ErrNotSent}}
	b := &fake{traits: transports.Traits{System: "y"}, outcomes: map[string]error{"b": transports.ErrUnavailable, "both": transports.ErrTopicRefused}}
	router := newRouter(t, a, b, routing.Route{Topic: "*", To: toBoth})
	outcomes := tt.Send(t, router, tt.Message("t", "1", "a"), tt.Message("t", "2", "b"), tt.Message("t", "3", "both"), tt.Message("t", "4", "neither"))
	tt.RequireOutcomes(t, outcomes, transports.ErrRejected, transports.ErrUnavailable, transports.ErrTopicRefused, nil)
	require.ErrorContains(t, outcomes[1], `broker "b"`)
	require.Equal(t, transports.Traits{System: "x+y"}, router.Traits())
	require.Equal(t, a.traits, newRouter(t, a, b, routing.Route{Topic: "*", To: toA}).Traits())

	require.NoError(t, router.Ping(t.Context()))
	a.ping = errors.ErrUnsupported
	require.ErrorIs(t, router.Ping(t.Context()), errors.ErrUnsupported)
	b.ping = transports.ErrUnavailable
	require.ErrorIs(t, router.Ping(t.Context()), transports.ErrUnavailable)
}

func TestOnlyItsOwnBrokersAcknowledgementsPutTheBlameOnAnEvent(t *testing.T) {
	router := newRouter(t, &fake{}, &fake{outcomes: map[string]error{"bad": errors.New("no reason")}},
		routing.Route{Topic: "a", To: toA}, routing.Route{Topic: "b", To: toB})
	tt.RequireOutcomes(t, tt.Send(t, router, tt.Message("a", "1", ""), tt.Message("b", "2", "bad")), nil, transports.ErrPartitionUnavailable)
	outcome := tt.Send(t, router, tt.Message("b", "1", ""), tt.Message("b", "2", "bad"))[1]
	require.ErrorContains(t, outcome, "no reason")
	require.NotErrorIs(t, outcome, transports.ErrPartitionUnavailable)
}

func TestRoutesToASlowBrokerFormPartsOfTheirOwn(t *testing.T) {
	fast := &fake{traits: transports.Traits{KeepsOrder: true}}
	slow := &fake{traits: transports.Traits{MaxSingleRequests: 7}, outcomes: map[string]error{"bad": errors.New("no reason")}}
	router := newRouter(t, fast, slow,
		routing.Route{Topic: "hook.fast", To: toA}, routing.Route{Topic: "hook.*", To: toB}, routing.Route{Topic: "mail", To: toB},
		routing.Route{Topic: "both", To: toBoth}, routing.Route{Topic: "order", To: toA})
	require.Same(t, router.Part("order"), router.Part("hook.fast"))
	require.Same(t, router.Part("mail"), router.Part("hook.x"))
	require.NotSame(t, router.Part("mail"), router.Part("both"))
	require.Equal(t, fast.traits, router.Part("order").Traits())
	require.Equal(t, 7, router.Part("both").Traits().MaxSingleRequests)
	require.Zero(t, router.Traits().MaxSingleRequests)
	tt.RequireOutcomes(t, tt.Send(t, router.Part("stray"), tt.Message("stray", "k", "")), transports.ErrTopicRefused)
	for _, topic := range []string{"mail", "both"} {
		outcome := tt.Send(t, router.Part(topic), tt.Message(topic, "k", "bad"))[0]
		require.NotErrorIs(t, outcome, transports.ErrPartitionUnavailable, "a bad event must be able to become a dead letter")
	}
}

func TestMistakesInRoutesAreNamed(t *testing.T) {
	for want, routes := range map[string][]routing.Route{
		"no routes":           nil,
		"has no topic":        {{To: toA}},
		"not at its end":      {{Topic: "*.x", To: toA}},
		"goes to no broker":   {{Topic: "x"}},
		`unknown broker "b"`:  {{Topic: "x", To: toB}},
		"twice":               {{Topic: "x", To: []string{"a", "a"}}},
		"write {topic}":       {{Topic: "x", To: toA, Rename: "new.{name}"}},
		"control characters":  {{Topic: "x", To: toA, Rename: "a\nb"}},
		"would never be used": {{Topic: "a*", To: toA}, {Topic: "ab*", To: toA}},
	} {
		_, err := routing.New(routing.Config{Brokers: map[string]transports.Transport{"a": &fake{}}, Routes: routes})
		require.ErrorContains(t, err, want)
	}
}
