package forwarder_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/routing"
)

const endpointConcurrency = 5

// scriptedEndpoint is a broker that takes events one by one and cannot be pinged, as a webhook.
type scriptedEndpoint struct{ scriptedBroker }

func (*scriptedEndpoint) Traits() transports.Traits {
	return transports.Traits{MaxSingleRequests: endpointConcurrency}
}

func (*scriptedEndpoint) Ping(context.Context) error { return errors.ErrUnsupported }

// runningWithEndpoint sends the topics that start with "hook" to an endpoint, and all others to a broker.
func runningWithEndpoint(t *testing.T, config forwarder.Config) (*testenv.Database, *scriptedEndpoint, *scriptedBroker, *relay) {
	t.Helper()
	t.Parallel()
	db, endpoint, broker := testenv.NewDatabase(t), &scriptedEndpoint{}, &scriptedBroker{}
	config.TopicPrefix = "shop."
	router, err := routing.New(routing.Config{
		Brokers: map[string]transports.Transport{"endpoint": endpoint, "broker": broker},
		Routes:  []routing.Route{{Topic: "shop.hook*", To: []string{"endpoint"}}, {Topic: "*", To: []string{"broker"}}},
	})
	require.NoError(t, err)
	return db, endpoint, broker, start(t, db.Store, router, config)
}

func TestAHungEndpointWithABacklogHoldsUpNoOtherRoute(t *testing.T) {
	db, endpoint, broker, _ := runningWithEndpoint(t, forwarder.Config{PublishTimeout: time.Hour})
	var inHand atomic.Int64
	released, release := context.WithCancel(t.Context())
	defer release()
	endpoint.follow(func(transports.Message) error {
		inHand.Add(1)
		<-released.Done()
		return nil
	})
	db.Fill("hook1", "k", 5000, 6000) // The two together are more than the buffer holds.
	db.Fill("hook2", "k", 5000, 6000)
	testenv.WaitFor(t, "requests to hang", func() bool { return inHand.Load() == endpointConcurrency })
	db.Fill("order", "k", 100, 3000)
	db.WaitForCount(0, "outbox_events WHERE topic = 'order'")
	broker.requireOnceInOrder(t, 3000)
	require.EqualValues(t, endpointConcurrency, inHand.Load())

	release()
	db.WaitUntilDrained()
	endpoint.requireOnceInOrder(t, 12_000)
}

func TestAnEndpointsTopicsTakeTurnsByWeight(t *testing.T) {
	weights := map[string]forwarder.TopicConfig{"hook1": {Weight: 3}, "hook2": {Weight: 1}}
	db, endpoint, _, _ := runningWithEndpoint(t, forwarder.Config{Topics: weights, MaxBufferBytes: 2 << 10})
	released, release := context.WithCancel(t.Context())
	defer release()
	endpoint.follow(func(transports.Message) error {
		<-released.Done()
		return nil
	})
	const each = 1500
	for _, topic := range []string{"hook1", "hook2", "hook3"} {
		db.Fill(topic, "k", each, each)
	}
	release()
	db.WaitUntilDrained()
	endpoint.requireOnceInOrder(t, 3*each)
	early := map[string]int{}
	for _, m := range endpoint.messages()[:each] {
		early[m.Topic]++
	}
	require.Greater(t, early["shop.hook1"], 2*early["shop.hook2"])
	require.Greater(t, min(early["shop.hook2"], early["shop.hook3"]), each/30)
}

func TestAnEndpointsHeldKeysLeaveRoomForThoseOfOtherRoutes(t *testing.T) {
	config := forwarder.Config{PublishTimeout: time.Hour, MaxBufferBytes: 16 << 10, RetryBackoff: time.Millisecond}
	db, endpoint, broker, _ := runningWithEndpoint(t, config)
	endpoint.follow(func(transports.Message) error { return transports.ErrRejected })
	db.Fill("hook", "k", 2000, 2000)
	db.WaitForCount(2000, "outbox_log WHERE status = 'dead'")
	var isHanging atomic.Bool
	released, release := context.WithCancel(t.Context())
	defer release()
	endpoint.follow(func(transports.Message) error {
		isHanging.Store(true)
		<-released.Done()
		return nil
	})
	_, err := db.Store.RetryDead(t.Context(), store.Filter{Topic: "hook"})
	require.NoError(t, err)
	testenv.WaitFor(t, "the endpoint to hang", isHanging.Load)

	broker.follow(failing("flaky", errors.New("try later")))
	db.Commit(event("order", "k", "flaky"))
	db.WaitForCount(1, "outbox_events WHERE topic = 'order' AND attempts > 0")
	broker.follow(nil)
	broker.waitFor(t, "flaky")
	release()
	db.WaitUntilDrained()
}

func TestAKeyThatHangsAtAnEndpointHoldsUpNoOtherKey(t *testing.T) {
	db, endpoint, _, _ := runningWithEndpoint(t, forwarder.Config{PublishTimeout: time.Hour})
	reached, release := endpoint.stall(t, "slow")
	db.Commit(event("hook", "hot0", "slow"))
	db.Fill("hook", "hot", 1, 4500) // That is more than the endpoint's allowance.
	<-reached
	db.Fill("hook", "k", 50, 200)
	db.WaitForCount(0, "outbox_events WHERE aggregate_id <> 'hot0'")
	release()
	db.WaitUntilDrained()
	endpoint.requireOnceInOrder(t, 4701)
}

func TestOnlyAnEndpointsOwnSuccessesPutTheBlameOnAnEvent(t *testing.T) {
	db, endpoint, broker, relay := runningWithEndpoint(t, forwarder.Config{MaxAttempts: 2, RetryBackoff: time.Millisecond})
	endpoint.follow(func(transports.Message) error { return errors.New("a wrong secret") })
	db.Commit(event("hook", "bad", "poison"))
	db.Fill("hook", "k", 20, 20)
	testenv.WaitFor(t, "the status to tell of an outage", func() bool {
		db.Commit(event("order", "k", "elsewhere"))
		return db.Count("outbox_relays WHERE report::text LIKE '%a wrong secret%'") == 1
	})
	db.Commit(event("order", "k", "during the outage"))
	broker.waitFor(t, "during the outage")
	require.Zero(t, db.Count("outbox_events WHERE attempts > 0"))
	require.NotContains(t, relay.Logged(), "the broker is back")

	endpoint.follow(failing("poison", errors.New("a bad event")))
	testenv.WaitFor(t, "a dead letter", func() bool {
		db.Commit(event("hook", "k", "sound"))
		return db.Count("outbox_log WHERE status = 'dead' AND event_type = 'poison'") == 1
	})
	db.WaitForCount(1, "outbox_events")
}
