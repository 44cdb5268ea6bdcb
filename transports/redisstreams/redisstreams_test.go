package redisstreams_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redisstock"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/redisstreams"
)

func TestMain(m *testing.M) { testenv.Main(m, redistest.URL("Example")) }

var underTest = tt.For(redisstreams.Open, redisstreams.OpenSubscriber, redisstock.Subscriber)

func connect(t *testing.T, server *redistest.Server) *redis.Client {
	t.Helper()
	client := server.Client()
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func payloads(t *testing.T, client redis.Cmdable, stream string) (found []string) {
	t.Helper()
	entries, err := client.XRange(t.Context(), stream, "-", "+").Result()
	require.NoError(t, err)
	for _, entry := range entries {
		found = append(found, entry.Values["payload"].(string))
	}
	return found
}

func TestBasics(t *testing.T) {
	underTest.Basics(t, redistest.Shared(t).URL(), redistest.Shared(t).Process)
}

func TestEntriesHavePlainFieldsInTheChosenDatabase(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, server.URL()+"/3"), tt.Message(stream, "42", "body")), nil)
	client := redis.NewClient(&redis.Options{Addr: server.Address(), Password: servers.Password, DB: 3})
	defer client.Close()
	fields := client.XRange(t.Context(), stream, "-", "+").Val()[0].Values
	require.Equal(t, []any{"tested", "42", "body"}, []any{fields["event_type"], fields["aggregate_id"], fields["payload"]})
}

func TestWhatIsStoredIsAPrefix(t *testing.T) {
	server, stream := redistest.Shared(t), testenv.Name()
	client := connect(t, server)
	// There is room for two more ids.
	require.NoError(t, client.XAdd(t.Context(), &redis.XAddArgs{
		Stream: stream, ID: "18446744073709551615-18446744073709551613", Values: []string{"payload", "0"},
	}).Err())
	outcomes := tt.Send(t, underTest.Open(t, server.URL()),
		tt.Message(stream, "k", "1"), tt.Message(stream, "k", "2"), tt.Message(stream, "k", "3"), tt.Message(stream, "j", "4"))
	tt.RequireOutcomes(t, outcomes, nil, nil, transports.ErrTopicRefused, transports.ErrTopicRefused)
	require.Equal(t, []string{"0", "1", "2"}, payloads(t, client, stream))
}

func TestARefusingStreamFailsAlone(t *testing.T) {
	server, user := redistest.Shared(t), testenv.Name()
	client := connect(t, server)
	require.NoError(t, client.Set(t.Context(), user+":string", "x", 0).Err())
	require.NoError(t, client.Do(t.Context(), "ACL", "SETUSER", user, "on", ">p@ss/word", "~"+user+":*", "+multi", "+exec", "+xadd").Err())
	publisher := underTest.Open(t, "redis://"+user+":p@ss%2Fword@"+server.Address())
	require.NoError(t, publisher.Ping(t.Context()))
	outcomes := tt.Send(t, publisher, tt.Message(user+":ok", "k", "1"), tt.Message("forbidden", "k", "2"), tt.Message(user+":ok", "k", "3"))
	tt.RequireOutcomes(t, outcomes, transports.ErrNotSent, transports.ErrTopicRefused, transports.ErrNotSent)
	outcomes = tt.Send(t, publisher, tt.Message(user+":string", "k", "4"), tt.Message(user+":ok", "k", "5"))
	tt.RequireOutcomes(t, outcomes, transports.ErrTopicRefused, nil)
	require.ErrorContains(t, outcomes[0], "WRONGTYPE")
	require.Equal(t, []string{"5"}, payloads(t, client, user+":ok"))

	for _, command := range []string{"exec", "multi"} {
		require.NoError(t, client.Do(t.Context(), "ACL", "SETUSER", user, "+exec", "-"+command).Err())
		for range 3 {
			outcomes = tt.Send(t, publisher, tt.Message(user+":ok", "k", "6"))
			tt.RequireOutcomes(t, outcomes, transports.ErrUnavailable)
			require.ErrorContains(t, outcomes[0], "allow the user +"+command)
		}
	}
	require.Equal(t, []string{"5"}, payloads(t, client, user+":ok"), "retries store nothing")
}

func TestAServerThatRefusesWritesIsAnOutage(t *testing.T) {
	server := testenv.Own(t, redistest.Start)
	client, publisher := connect(t, server), underTest.Open(t, server.URL())
	for setting, code := range map[string]string{"maxmemory": "OOM", "min-replicas-to-write": "NOREPLICAS"} {
		require.NoError(t, client.ConfigSet(t.Context(), setting, "1").Err())
		underTest.RequireRefused(t, server.URL(), code)
		require.NoError(t, client.ConfigSet(t.Context(), setting, "0").Err())
		require.NoError(t, publisher.Ping(t.Context()))
	}
	require.Zero(t, client.DBSize(t.Context()).Val(), "a ping leaves nothing behind")
}

func TestStreamsAreTrimmedOnlyOnRequest(t *testing.T) {
	server := redistest.Shared(t)
	client := connect(t, server)
	for parameters, check := range map[string]func(int64) bool{
		"":             func(length int64) bool { return length == 1000 },
		"?max_len=100": func(length int64) bool { return length >= 100 && length < 300 },
	} {
		stream := testenv.Name()
		batch := make([]transports.Message, 1000)
		for i := range batch {
			batch[i] = tt.Message(stream, "k", "x")
		}
		require.NoError(t, errors.Join(tt.Send(t, underTest.Open(t, server.URL()+parameters), batch...)...))
		require.True(t, check(client.XLen(t.Context(), stream).Val()), parameters)
	}
}

type pickyMarshaller struct {
	redisstream.DefaultMarshallerUnmarshaller
}

func (m pickyMarshaller) Marshal(topic string, msg *message.Message) (map[string]any, error) {
	if string(msg.Payload) == "bad" {
		return nil, errors.New("cannot marshal")
	}
	return m.DefaultMarshallerUnmarshaller.Marshal(topic, msg)
}

func TestTheCallersClientAndMarshallerAreUsed(t *testing.T) {
	client, stream := connect(t, redistest.Shared(t)), testenv.Name()
	publisher, err := redisstreams.New(client, redisstreams.Config{Marshaler: pickyMarshaller{}})
	require.NoError(t, err)
	outcomes := tt.Send(t, publisher, tt.Message(stream, "k", "bad"), tt.Message(stream, "k", "behind"), tt.Message(stream, "j", "other"))
	tt.RequireOutcomes(t, outcomes, transports.ErrRejected, transports.ErrNotSent, nil)
	require.NoError(t, publisher.Close())
	require.Equal(t, []string{"other"}, payloads(t, client, stream), "the client stays open")
}

func TestTLSAndPasswords(t *testing.T) {
	server := redistest.Shared(t)
	mutual := server.TLSURL() + "?" + mutualTLS(server)
	tt.RequireOutcomes(t, tt.Send(t, underTest.Open(t, mutual), tt.Message(testenv.Name(), "k", "{}")), nil)
	underTest.RequireRefused(t, server.TLSURL(), "unknown authority")
	underTest.RequireRefused(t, mutual+"&server_name_indication=other.test", "other.test")
	underTest.RequireRefused(t, strings.Replace(server.URL(), "@", "x@", 1), "check the user name and password")
	underTest.RequireRefused(t, "redis://"+server.Address(), "check the user name and password")
	underTest.RequireRefused(t, "redis://"+testenv.UnusedAddress(t), "connection refused")
}

func TestValkey(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.StartValkey)
	require.Contains(t, connect(t, server).Info(t.Context(), "server").Val(), "valkey_version")
	url := "valkey://default:" + servers.Password + "@" + server.Address()
	underTest.Basics(t, url+"?wait_disk=true", server.Process)
	underTest.Subscribing(t, url, server.Process, nil)
	secure := underTest.Open(t, strings.Replace(server.TLSURL(), "rediss://", "valkeys://default", 1)+"?"+mutualTLS(server))
	tt.RequireOutcomes(t, tt.Send(t, secure, tt.Message("secure", "k", "{}")), nil)
	require.Equal(t, "ok: every write is synced, and streams are not evicted\n", diagnose(t, secure, "secure"))
}

func mutualTLS(server *redistest.Server) string {
	return "cacertfile=" + server.CertificateFile() + "&certfile=" + server.CertificateFile() + "&keyfile=" + server.KeyFile()
}

// diagnose returns a line for each finding.
func diagnose(t *testing.T, publisher transports.Transport, topics ...string) (lines string) {
	t.Helper()
	for _, found := range transports.Diagnose(t.Context(), publisher, topics) {
		lines += fmt.Sprintf("%s: %s\n", found.Level, strings.TrimSuffix(found.Summary+" -> "+found.Cure, " -> "))
	}
	return lines
}

func TestAServerWithRoomOnlyForATinyWriteIsFull(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start)
	client := connect(t, server)
	// A user who may not touch Ping's own key must be told too.
	publisher := underTest.Open(t, "redis://"+addUser(t, redistest.Group{server}, "~order +multi +exec +xadd")+"@"+server.Address())
	require.NoError(t, client.SetRange(t.Context(), "other data", 30<<20, "x").Err())
	leaveFree := func(bytes int) {
		used, err := strconv.Atoi(client.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
		require.NoError(t, err)
		require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used+bytes)).Err())
	}
	batch := make([]transports.Message, 1000)
	for i := range batch {
		batch[i] = tt.Message("order", "k", strings.Repeat("x", 1000))
	}
	leaveFree(600 << 10)
	require.NoError(t, publisher.Ping(t.Context()), "a tiny write passes")
	require.Contains(t, diagnose(t, underTest.Open(t, server.URL())), "problem: the server is full")
	for _, outcome := range tt.Send(t, publisher, batch...) {
		require.ErrorIs(t, outcome, transports.ErrUnavailable)
		require.ErrorContains(t, outcome, "Redis is full; raise maxmemory")
	}
	for range 2 {
		require.ErrorContains(t, publisher.Ping(t.Context()), "Redis is full")
	}
	leaveFree(2500 << 10)
	require.NoError(t, publisher.Ping(t.Context()))
	require.Contains(t, diagnose(t, underTest.Open(t, server.URL())), "warning: over 90% of maxmemory")
	require.NoError(t, errors.Join(tt.Send(t, publisher, batch[:100]...)...))
	require.EqualValues(t, 100, client.XLen(t.Context(), "order").Val())
}

// hiddenClient is a client of a type that the package cannot look into.
type hiddenClient struct{ redis.UniversalClient }

func TestAnyOtherClientPublishesButCannotWait(t *testing.T) {
	client, stream := connect(t, redistest.Shared(t)), testenv.Name()
	publisher, err := redisstreams.New(hiddenClient{client}, redisstreams.Config{})
	require.NoError(t, err)
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(stream, "k", "1"), tt.Message(stream, "k", "2")), nil, nil)
	require.Equal(t, []string{"1", "2"}, payloads(t, client, stream))
	_, err = redisstreams.New(hiddenClient{client}, redisstreams.Config{WaitReplicas: 1})
	require.ErrorContains(t, err, "need a *redis.Client or a *redis.ClusterClient")
}
