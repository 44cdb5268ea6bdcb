package redisstreams_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

func connectToCluster(t *testing.T, cluster *redistest.Cluster) *redis.ClusterClient {
	t.Helper()
	first := cluster.Group[0].Address()
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{first}, Password: servers.Password})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func primaryOf(t *testing.T, cluster *redistest.Cluster, topic string) *redistest.Server {
	t.Helper()
	primary, err := cluster.PrimaryOf(t.Context(), topic)
	require.NoError(t, err)
	return primary
}

// onTwelveTopics returns a message for each.
func onTwelveTopics(prefix, payload string) (batch []transports.Message) {
	for i := range 12 {
		batch = append(batch, tt.Message(fmt.Sprint(prefix, i), "k", payload))
	}
	return batch
}

func TestACluster(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	cluster := testenv.Own(t, redistest.ClusterWith(0), "cluster-require-full-coverage no")
	// The last of these stops the Cluster.
	for _, test := range []struct {
		name string
		run  func(*testing.T, *redistest.Cluster)
	}{
		{"takes twelve topics from one node's URL", twelveTopicsFlow},
		{"names mistakes", clusterMistakesAreNamed},
		{"keeps order while a slot moves", orderHoldsWhileASlotMoves},
		{"holds back only the topic of a slot that nobody serves", anUnservedSlotFailsAlone},
		{"holds back only the topics of a shard that is down", aShardFailsAlone},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, cluster) })
	}
}

func twelveTopicsFlow(t *testing.T, cluster *redistest.Cluster) {
	client := connectToCluster(t, cluster)
	own, err := redisstreams.New(client, redisstreams.Config{WaitDisk: true})
	require.NoError(t, err)
	opened := underTest.Open(t, cluster.URL()+"?wait_disk=true")
	for prefix, publisher := range map[string]transports.Publisher{"url": opened, "own": own} {
		require.NoError(t, publisher.Ping(t.Context()))
		require.NoError(t, errors.Join(tt.Send(t, publisher, onTwelveTopics(prefix, "0")...)...))
		for _, node := range cluster.Group {
			require.NoError(t, connect(t, node).ConfigResetStat(t.Context()).Err())
		}
		batch := slices.Concat(onTwelveTopics(prefix, "1"), onTwelveTopics(prefix, "2"))
		require.NoError(t, errors.Join(tt.Send(t, publisher, batch...)...))
		for _, node := range cluster.Group {
			stats := connect(t, node).Info(t.Context(), "commandstats", "errorstats").Val()
			require.Contains(t, stats, "cmdstat_waitaof:calls=1,", "each primary has one round trip")
			require.NotContains(t, stats, "MOVED")
		}
	}
	subscriber := underTest.OpenSubscriber(t, cluster.URL(), "c")
	for _, m := range onTwelveTopics("url", "") {
		messages, err := subscriber.Subscribe(t.Context(), m.Topic)
		require.NoError(t, err)
		tt.Expect(t, messages, "0", "1", "2")
		tail, err := subscriber.Tail(t.Context(), m.Topic, transports.TailOptions{FromStart: true})
		require.NoError(t, err)
		tt.Expect(t, tail, "0", "1", "2")
	}
	require.Contains(t, diagnose(t, own, "own1"), "ok: ")
}

func clusterMistakesAreNamed(t *testing.T, cluster *redistest.Cluster) {
	first, last := cluster.Group[0], cluster.Group[2]
	underTest.RequireRefused(t, cluster.URL()+"/1", "only database 0")
	login := addUser(t, cluster.Group, "allkeys", toPublish)
	underTest.RequireRefused(t, "redis://"+login+"@"+first.Address(), "allow the user +cluster|shards")

	plain, err := redisstreams.New(connect(t, first), redisstreams.Config{})
	require.NoError(t, err)
	require.ErrorContains(t, errors.Join(tt.Send(t, plain, onTwelveTopics("plain", "0")...)...), "use a redis.ClusterClient")
	require.Contains(t, diagnose(t, plain), "problem: the server is a Cluster node")

	client := connect(t, last)
	for setting, wrong := range map[string]string{"appendfsync": "no", "cluster-require-full-coverage": "yes", "maxmemory": "1"} {
		right := client.ConfigGet(t.Context(), setting).Val()[setting]
		require.NoError(t, client.ConfigSet(t.Context(), setting, wrong).Err())
		require.Regexp(t, "on "+last.Address()+": [^\n]*"+setting, diagnose(t, underTest.Open(t, cluster.URL())))
		require.NoError(t, client.ConfigSet(t.Context(), setting, right).Err())
	}
	require.NoError(t, connectToCluster(t, cluster).Set(t.Context(), "text", "x", 0).Err())
	require.Contains(t, diagnose(t, underTest.Open(t, cluster.URL()), "text"), `the key "text" holds a string`)
}

func orderHoldsWhileASlotMoves(t *testing.T, cluster *redistest.Cluster) {
	const topic = "moving"
	ctx, from, to := t.Context(), primaryOf(t, cluster, topic), cluster.Group[0]
	if to == from {
		to = cluster.Group[1]
	}
	source, destination := connect(t, from), connect(t, to)
	slot := source.ClusterKeySlot(ctx, topic).Val()
	url := "redis://" + addUser(t, cluster.Group, "~moving*", toPublish, toConsume, onACluster) + "@" + from.Address()
	publisher, waiting := underTest.Open(t, url), underTest.Open(t, cluster.URL()+"?wait_disk=true")
	_, messages := underTest.Subscribe(t, url, "c", topic)
	var sent []string
	send := func(publisher transports.Publisher) {
		t.Helper()
		one, two := strconv.Itoa(len(sent)), strconv.Itoa(len(sent)+1)
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", one), tt.Message(topic, "k", two)), nil, nil)
		sent = append(sent, one, two)
		for next := one; next != ""; {
			msg := tt.Next(t, messages)
			msg.Ack()
			switch got := string(msg.Payload); got {
			case next:
				next = map[string]string{one: two}[got]
			default:
				require.Contains(t, sent[:slices.Index(sent, next)], got, "only a repeat may come before %s", next)
			}
		}
	}
	send(publisher)
	send(waiting)

	require.NoError(t, destination.Do(ctx, "cluster", "setslot", slot, "importing", source.ClusterMyID(ctx).Val()).Err())
	require.NoError(t, source.Do(ctx, "cluster", "setslot", slot, "migrating", destination.ClusterMyID(ctx).Val()).Err())
	send(publisher)
	host, port, _ := net.SplitHostPort(to.Address())
	for _, key := range source.ClusterGetKeysInSlot(ctx, int(slot), 10).Val() {
		require.NoError(t, source.Do(ctx, "migrate", host, port, key, 0, 10_000, "auth", servers.Password).Err())
	}
	send(publisher) // The source answers ASK.
	outcomes := tt.Send(t, waiting, tt.Message(topic, "k", "held"), tt.Message("staying", "k", "sent"))
	tt.RequireOutcomes(t, outcomes, transports.ErrTopicRefused, nil)
	require.ErrorContains(t, outcomes[0], "its slot is moving")
	require.Contains(t, diagnose(t, waiting), "a slot is being moved")

	idle := underTest.Open(t, cluster.URL()+"?wait_disk=true")
	require.NoError(t, idle.Ping(ctx))
	for _, node := range append(redistest.Group{to}, cluster.Group...) {
		require.NoError(t, connect(t, node).Do(ctx, "cluster", "setslot", slot, "node", destination.ClusterMyID(ctx).Val()).Err())
	}
	send(idle) // The source answers MOVED.
	send(publisher)
	send(waiting)
	require.Equal(t, sent, payloads(t, destination, topic))
}

func anUnservedSlotFailsAlone(t *testing.T, cluster *redistest.Cluster) {
	const topic = "unserved"
	publisher, owner := underTest.Open(t, cluster.URL()), connect(t, primaryOf(t, cluster, topic))
	slot := int(owner.ClusterKeySlot(t.Context(), topic).Val())
	require.NoError(t, owner.ClusterDelSlots(t.Context(), slot).Err())
	batch := append([]transports.Message{tt.Message(topic, "k", "x")}, onTwelveTopics("served", "x")...)
	outcomes := tt.Send(t, publisher, batch...)
	require.ErrorIs(t, outcomes[0], transports.ErrTopicRefused)
	require.ErrorContains(t, outcomes[0], "redis-cli --cluster fix gives the slots to other nodes without their data")
	require.NoError(t, errors.Join(outcomes[1:]...))
	require.Contains(t, diagnose(t, publisher), "1 of the Cluster's slots have no working primary")
	require.NoError(t, owner.ClusterAddSlots(t.Context(), slot).Err())
	tt.Publish(t, publisher, topic, "k", "x")
}

func aShardFailsAlone(t *testing.T, cluster *redistest.Cluster) {
	down, batch := cluster.Group[2], onTwelveTopics("order", "x")
	publisher, subscriber := underTest.Open(t, cluster.URL()), underTest.OpenSubscriber(t, cluster.URL(), "c")
	want := make([]error, len(batch))
	for i, m := range batch {
		if primaryOf(t, cluster, m.Topic) == down {
			want[i] = transports.ErrTopicRefused
		}
	}
	require.Contains(t, want, transports.ErrTopicRefused)
	require.NoError(t, errors.Join(tt.Send(t, publisher, batch...)...))

	setNodeTimeout := func(milliseconds string) {
		for _, node := range cluster.Group[:2] {
			require.NoError(t, connect(t, node).ConfigSet(t.Context(), "cluster-node-timeout", milliseconds).Err())
		}
	}
	setNodeTimeout("600000") // At first only the publisher knows of the failure.
	down.Freeze()
	for i, outcome := range sendWithin(t, 2*time.Second, publisher, batch...) {
		require.Equal(t, want[i] == nil, outcome == nil, "%s: %v", batch[i].Topic, outcome)
	}
	// Later batches do not wait for the hung shard, which would make its topics' outcome ErrUnavailable.
	testenv.WaitFor(t, "the shard's topics to be refused", func() bool {
		return errors.Is(errors.Join(sendWithin(t, time.Second, publisher, batch...)...), transports.ErrTopicRefused)
	})
	require.NoError(t, publisher.Ping(t.Context()))

	// Once the other nodes know, they list the shard without its slots, yet still redirect to it.
	setNodeTimeout("2000")
	for _, node := range cluster.Group[:2] {
		client := connect(t, node)
		testenv.WaitFor(t, "the failure to be agreed", func() bool {
			return !strings.Contains(client.ClusterInfo(t.Context()).Val(), "cluster_slots_fail:0")
		})
	}
	require.Contains(t, diagnose(t, publisher), "on "+down.Address()+": the primary does not answer")
	for range 3 {
		tt.RequireOutcomes(t, sendWithin(t, 5*time.Second, publisher, batch...), want...)
	}

	down.Kill()
	for _, publisher := range []transports.Publisher{publisher, underTest.Open(t, cluster.URL())} {
		outcomes := tt.Send(t, publisher, batch...)
		tt.RequireOutcomes(t, outcomes, want...)
		require.ErrorContains(t, errors.Join(outcomes...), down.Address())
	}
	for i, m := range batch {
		if want[i] == nil {
			messages, err := subscriber.Subscribe(t.Context(), m.Topic)
			require.NoError(t, err)
			tt.Expect(t, messages, "x")
		}
	}
	require.Regexp(t, "of the Cluster's slots have no working primary.*without their data", diagnose(t, publisher))

	require.NoError(t, down.Start(t.Context()))
	testenv.WaitFor(t, "the shard", func() bool { return errors.Join(tt.Send(t, publisher, batch...)...) == nil })
	for _, node := range cluster.Group {
		node.Kill()
	}
	require.ErrorIs(t, tt.Send(t, publisher, batch...)[0], transports.ErrUnavailable)
	require.ErrorIs(t, publisher.Ping(t.Context()), transports.ErrUnavailable)
}

func TestAHungPrimaryOfAClusterIsLeftForItsReplica(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	cluster := testenv.Own(t, redistest.ClusterWith(1))
	f, hung := followURL(t, cluster.URL(), "order"), primaryOf(t, cluster, "order")
	require.Contains(t, diagnose(t, f.publisher), "no write waits for a replica")
	hung.Freeze()
	requireAllFlow(t, f)
}
