package bullmq_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/bullmq"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

func TestMain(m *testing.M) { testenv.Main(m, redistest.URL("Example")) }

func asBullMQ(redisURL string) string { return strings.Replace(redisURL, "redis", "bullmq", 1) }

func sharedURL(t *testing.T) string {
	t.Helper()
	return asBullMQ(redistest.Shared(t).URL())
}

func open(t *testing.T, url string) *bullmq.Publisher {
	t.Helper()
	publisher, err := bullmq.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, publisher.Close()) })
	return publisher
}

func connect(t *testing.T, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func diagnose(t *testing.T, publisher *bullmq.Publisher, topics ...string) string {
	t.Helper()
	return testenv.Findings(t, publisher.Diagnose(t.Context(), topics))
}

func TestAFailureStopsOnlyItsKeyOrItsQueue(t *testing.T) {
	t.Parallel()
	publisher, client := open(t, sharedURL(t)), connect(t, redistest.Shared(t).URL())
	good, taken := testenv.Name(), testenv.Name()
	require.NoError(t, client.Set(t.Context(), "bull:"+taken+":wait", "x", 0).Err())
	blocked, namedAsAKey := tt.Message(taken, "k", "{}"), tt.Message(good, "c", "{}")
	namedAsAKey.Message.UUID = "meta"
	outcomes := tt.Send(t, publisher,
		tt.Message(good, "a", strings.Repeat("\xff", 900<<10)), tt.Message(good, "a", "{}"), tt.Message(good, "b", "{}"),
		namedAsAKey, blocked, tt.Message("a:b", "k", "{}"))
	tt.RequireOutcomes(t, outcomes, transports.ErrRejected, transports.ErrNotSent, nil,
		transports.ErrRejected, transports.ErrTopicRefused, transports.ErrTopicRefused)
	require.EqualValues(t, 1, client.LLen(t.Context(), "bull:"+good+":wait").Val())
	findings := diagnose(t, publisher, taken, "a:b")
	require.Contains(t, findings, "holds something else")
	require.Contains(t, findings, "without a colon")

	require.NoError(t, client.Del(t.Context(), "bull:"+taken+":wait").Err())
	tt.RequireOutcomes(t, tt.Send(t, publisher, blocked), nil)
	require.Equal(t, []string{blocked.Message.UUID}, client.LRange(t.Context(), "bull:"+taken+":wait", 0, -1).Val())
}

func TestAScriptThatAPermissionCutsShortLosesNoJob(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start)
	admin := connect(t, server.URL())
	url := strings.Replace(asBullMQ(server.URL()), "://", "://relay", 1)
	commands := []string{"eval", "hmget", "hset", "zadd", "exists", "xadd", "lpush"}
	allow := func(except string) {
		rules := []string{"reset", "on", ">" + servers.Password, "~bull:shop*"}
		for _, command := range commands {
			if command != except {
				rules = append(rules, "+"+command)
			}
		}
		require.NoError(t, admin.ACLSetUser(t.Context(), "relay", rules...).Err())
	}
	for _, forbidden := range commands {
		allow(forbidden)
		publisher, job := open(t, url), tt.Message("shop-"+forbidden, "k", "{}")
		outcomes := tt.Send(t, publisher, job)
		tt.RequireOutcomes(t, outcomes, transports.ErrUnavailable)
		require.NotContains(t, outcomes[0].Error(), servers.Password)
		allow("")
		tt.RequireOutcomes(t, tt.Send(t, publisher, job, tt.Message("other", "k", "{}")), nil, transports.ErrTopicRefused)
		require.Equal(t, []string{job.Message.UUID}, admin.LRange(t.Context(), "bull:"+job.Topic+":wait", 0, -1).Val(), forbidden)
		require.NoError(t, publisher.Ping(t.Context()))
	}
}

func TestAServerThatCannotStoreIsAnOutage(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start, "appendfsync everysec")
	admin, publisher := connect(t, server.URL()), open(t, asBullMQ(server.URL()))
	requireOutage := func(publisher *bullmq.Publisher, cause string) {
		t.Helper()
		for _, call := range []func(context.Context) error{publisher.Ping, func(ctx context.Context) error {
			return publisher.PublishBatch(ctx, []transports.Message{tt.Message("q", "k", "{}")})[0]
		}} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := call(ctx)
			cancel()
			require.ErrorIs(t, err, transports.ErrUnavailable)
			require.ErrorContains(t, err, cause)
		}
	}
	require.NoError(t, publisher.Ping(t.Context()))
	require.Zero(t, admin.DBSize(t.Context()).Val(), "a ping stores nothing")
	require.Contains(t, diagnose(t, publisher), "appendfsync is everysec")

	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	requireOutage(publisher, "OOM")
	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	requireOutage(open(t, asBullMQ(server.URL())+"?wait_replicas=1"), "0 replicas confirmed")
	server.Freeze()
	requireOutage(publisher, "")
	server.Resume()
	tt.Publish(t, publisher, "q", "k", "{}")
	require.NoError(t, publisher.Close())
	requireOutage(publisher, "closed")
}

func TestAClusterNeedsAHashTag(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	cluster := testenv.Own(t, redistest.ClusterWith(0))
	untagged := open(t, asBullMQ(cluster.URL()))
	outcome := tt.Send(t, untagged, tt.Message("mail", "k", "{}"))[0]
	require.ErrorIs(t, outcome, transports.ErrTopicRefused)
	require.ErrorContains(t, outcome, "prefix={bull}")
	require.Contains(t, diagnose(t, untagged, "mail"), "different slots")

	// These three tags are on three primaries.
	outcomes := tt.Send(t, untagged, tt.Message("{a}", "k", "{}"), tt.Message("{b}", "k", "{}"), tt.Message("{c}", "k", "{}"))
	tt.RequireOutcomes(t, outcomes, nil, nil, nil)
	tagged := open(t, asBullMQ(cluster.URL())+"?prefix={bull}")
	tt.RequireOutcomes(t, tt.Send(t, tagged, tt.Message("mail", "k", "{}")), nil)
	require.NoError(t, tagged.Ping(t.Context()))
	require.Contains(t, diagnose(t, tagged, "mail"), "jobs wait: 1")
}

func TestSentinelsLeadToThePrimary(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	sentinels := testenv.Own(t, redistest.StartSentinels)
	tt.Publish(t, open(t, asBullMQ(sentinels.URL())+"&wait_replicas=1"), "mail", "k", "{}")
	primary, err := sentinels.Primary(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1, connect(t, primary.URL()).LLen(t.Context(), "bull:mail:wait").Val())
}

func TestMistakesInURLsAreNamed(t *testing.T) {
	for parameters, want := range map[string]string{
		"?removeOnComplete=1":             "remove_on_complete",
		"?max_len=5":                      "is unknown",
		"?attempts=many":                  "whole number",
		"?priority=2097152":               "0 to 2097151",
		"?attempts=3&backoff=1000":        "exponential:1s",
		"?attempts=3&backoff=fixed:1000":  "fixed:500ms",
		"?backoff=fixed:1s":               "add attempts",
		"?remove_on_fail=-1":              "how many jobs",
		"?cacertfile=ca.pem":              "bullmqs://",
		"/mail":                           "database number",
		"?sentinel_password=" + "secret1": "bullmq+sentinel://",
	} {
		_, err := bullmq.Open("bullmq://:" + servers.Password + "@localhost" + parameters)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), servers.Password)
	}
}
