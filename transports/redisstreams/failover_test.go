package redisstreams_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

// followers are a publisher, a consumer and a tail of one stream.
type followers struct {
	topic          string
	publisher      transports.Publisher
	consumer, tail <-chan *message.Message
}

// follow starts them, and sees a message through.
func follow(t *testing.T, publisher transports.Publisher, subscriber transports.Subscriber, topic string) *followers {
	t.Helper()
	t.Cleanup(func() {
		require.NoError(t, publisher.Close())
		require.NoError(t, subscriber.Close())
	})
	consumer, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	tail, err := subscriber.Tail(t.Context(), topic, transports.TailOptions{})
	require.NoError(t, err)
	f := &followers{topic, publisher, consumer, tail}
	f.requireFlow(t, "before")
	return f
}

func followURL(t *testing.T, url, topic string) *followers {
	t.Helper()
	return follow(t, underTest.Open(t, url), underTest.OpenSubscriber(t, url, "c"), topic)
}

// requireFlow retries a message as a relay does, and requires both readers to get it within the promised 30 s.
func (f *followers) requireFlow(t *testing.T, payload string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, testenv.Retry(ctx, func() error {
		return sendWithin(t, forwarder.DefaultPublishTimeout, f.publisher, tt.Message(f.topic, "k", payload))[0]
	}), "the publisher did not follow")
	for name, messages := range map[string]<-chan *message.Message{"consumer": f.consumer, "tail": f.tail} {
		for got := ""; got != payload; {
			select {
			case msg := <-messages:
				got = string(msg.Payload)
				msg.Ack()
			case <-ctx.Done():
				t.Fatalf("the %s did not follow", name)
			}
		}
	}
}

func TestPublishersAndSubscribersFollowThePrimary(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for fault, strike := range map[string]func(old, promoted *redistest.Server){
		"demoted": func(old, promoted *redistest.Server) {
			host, port, _ := net.SplitHostPort(promoted.Address())
			require.NoError(t, connect(t, old).Do(t.Context(), "replicaof", host, port).Err())
		},
		"hung": func(old, _ *redistest.Server) { old.Freeze() },
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			old, promoted := startPair(t)
			// This stands for a name in DNS or a load balancer, which leaves open connections where they are.
			var behind atomic.Pointer[redistest.Server]
			behind.Store(old)
			oneAddress := redisstreams.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, behind.Load().Address())
			})
			consumer := transports.SubscriberConfig{Consumer: "c", Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}

			list := promoted.URL() + "," + testenv.UnusedAddress(t) + "," + old.Address()
			all := []*followers{followURL(t, list, "a list")}

			publisher, err := oneAddress.Open(old.URL())
			require.NoError(t, err)
			subscriber, err := oneAddress.OpenSubscriber(old.URL(), consumer)
			require.NoError(t, err)
			all = append(all, follow(t, publisher, subscriber, "one address"))

			client := redis.NewClient(&redis.Options{
				Addr: old.Address(), Password: servers.Password, Dialer: oneAddress, MaxRetries: -1,
			})
			t.Cleanup(func() { require.NoError(t, client.Close()) })
			publisher, err = redisstreams.New(client, redisstreams.Config{})
			require.NoError(t, err)
			subscriber, err = redisstreams.NewSubscriber(client, redisstreams.Config{}, consumer)
			require.NoError(t, err)
			all = append(all, follow(t, publisher, subscriber, "the caller's client"))

			require.NoError(t, connect(t, promoted).Do(t.Context(), "replicaof", "no", "one").Err())
			behind.Store(promoted)
			strike(old, promoted)
			requireAllFlow(t, all...)
		})
	}
}

// requireAllFlow gives all followers the same 30 s.
func requireAllFlow(t *testing.T, all ...*followers) {
	t.Helper()
	var running sync.WaitGroup
	for _, f := range all {
		running.Go(func() { t.Run(f.topic, func(t *testing.T) { f.requireFlow(t, "after") }) })
	}
	running.Wait()
}

func TestAURLWithoutOnePrimaryIsNamed(t *testing.T) {
	t.Parallel()
	primary, replica := startPair(t)
	both := primary.URL() + "," + replica.Address()
	underTest.RequireRefused(t, replica.URL(), "the server is a replica; give the primary's address")
	underTest.RequireRefused(t, replica.URL()+","+testenv.UnusedAddress(t), "only replicas answer ("+replica.Address())

	client := connect(t, replica)
	require.NoError(t, client.ConfigSet(t.Context(), "replica-read-only", "no").Err())
	require.Contains(t, diagnose(t, underTest.Open(t, replica.URL())), "problem: the server is a replica of "+primary.Address())
	require.NoError(t, client.Do(t.Context(), "replicaof", "no", "one").Err())
	underTest.RequireRefused(t, both, "are each a primary")
}

func TestAClientThatWouldStayOnAHungServerIsNamed(t *testing.T) {
	t.Parallel()
	nowhere := []string{testenv.UnusedAddress(t)}
	for cure, client := range map[string]redis.UniversalClient{
		"":                      redis.NewClient(&redis.Options{Addr: nowhere[0]}),
		"ContextTimeoutEnabled": redis.NewClient(&redis.Options{Addr: nowhere[0], ReadTimeout: -1}),
		"ReadTimeout to 10s":    redis.NewClusterClient(&redis.ClusterOptions{Addrs: nowhere, ReadTimeout: time.Minute}),
		"below its DialTimeout": redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "m", SentinelAddrs: nowhere}),
	} {
		var log bytes.Buffer
		_, err := redisstreams.NewSubscriber(client, redisstreams.Config{},
			transports.SubscriberConfig{Consumer: "c", Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		if cure == "" {
			require.Empty(t, log.String())
			require.NoError(t, client.Close())
		} else {
			require.Contains(t, log.String(), cure)
			publisher, err := redisstreams.New(client, redisstreams.Config{})
			require.NoError(t, err)
			require.NoError(t, client.Close()) // The finding needs no server, and dialling for one is slow.
			require.Contains(t, diagnose(t, publisher), "warning: the client can stay with a hung server")
		}
	}
}

func TestSentinels(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	group := testenv.Own(t, redistest.StartSentinels)
	first := group.Sentinels[0]
	withServersForSentinels := strings.Replace(group.URL(), group.Sentinels.Hosts(), group.Servers.Hosts(), 1)
	for cause, mistaken := range map[string]string{
		"check sentinel_username and sentinel_password": group.URL() + "x",
		"check the user name and password":              strings.Replace(group.URL(), "@", "x@", 1),
		"monitor no primary of that name":               strings.Replace(group.URL(), redistest.SentinelName, "other", 1),
		"are not Sentinels":                             withServersForSentinels,
	} {
		underTest.RequireRefused(t, mistaken, cause)
		findings := diagnose(t, underTest.Open(t, mistaken))
		require.Contains(t, findings, cause)
		require.NotRegexp(t, `unreachable|redis: nil|bring it back|\+info`, findings, "every server is healthy")
	}
	underTest.RequireRefused(t, first.URL(), "it is a Sentinel; write redis+sentinel://"+first.Address())

	sentinelUser, _, _ := strings.Cut(addUser(t, group.Sentinels, onSentinels), ":")
	login := addUser(t, group.Servers, "~order*", toPublish, toConsume, toTail, "+select +wait")
	url := "redis+sentinel://" + login + "@" + group.Sentinels.Hosts() + "/" + redistest.SentinelName + "/2" +
		"?wait_replicas=1&sentinel_username=" + sentinelUser + "&sentinel_password=" + servers.Password
	f := followURL(t, url, "order")
	require.Contains(t, connect(t, group.Servers[0]).Info(t.Context(), "keyspace").Val(), "db2:")
	require.Contains(t, diagnose(t, underTest.Open(t, group.URL()+"&wait_replicas=1")), "ok: ")

	// A host that hangs takes its primary and its Sentinel with it.
	primary, err := group.Primary(t.Context())
	require.NoError(t, err)
	primary.Freeze()
	first.Freeze()
	testenv.WaitFor(t, "a failover", func() bool {
		next, err := group.Primary(t.Context())
		return err == nil && next != primary
	})
	requireAllFlow(t, f)
	tt.Publish(t, underTest.Open(t, url), "order", "k", "from a process that starts meanwhile")

	first.Kill()
	group.Sentinels[1].Kill()
	doctor := underTest.Open(t, group.URL())
	require.Contains(t, diagnose(t, doctor), "the Sentinel "+first.Address()+" fails")
	testenv.WaitFor(t, "the quorum to be missed", func() bool {
		return strings.Contains(diagnose(t, doctor), "too few others for a failover")
	})
}

func TestSentinelsOverTLS(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start)
	sentinel := testenv.Own(t, server.StartTLSSentinel)
	url := strings.Replace(sentinel.TLSURL(), "rediss", "rediss+sentinel", 1) +
		"/" + redistest.SentinelName + "?sentinel_password=" + servers.Password
	underTest.RequireRefused(t, url, "unknown authority")
	followURL(t, url+"&"+mutualTLS(server), "order")
	dialed, err := redisstreams.Dialer(new(net.Dialer).DialContext).Open(url + "&" + mutualTLS(server))
	require.NoError(t, err)
	defer dialed.Close()
	require.NoError(t, dialed.Ping(t.Context()))
}
