package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/servers"
	"github.com/outbox/outbox/internal/testenv"
)

// longOutage outlasts every attempt that these relays allow.
const longOutage = 35 * time.Second

var impatient = []string{"--max-attempts", "2", "--retry-backoff", "10ms"}

func TestBrokerOutages(t *testing.T) {
	t.Parallel()
	for _, b := range realBrokers {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			url, server := b.own(t)
			w, lonely := newWorkload(t), testenv.NewDatabase(t)
			testenv.CreateTopic(t, url, w.topic)
			testenv.CreateTopic(t, url, "lonely")
			busy, idle := startRelay(t, w.db.URL, url, impatient...), startRelay(t, lonely.URL, url, impatient...)
			idle.waitForShards(lonely)
			finish := w.write(t)
			w.waitForMore(t, 1000)

			server.Kill()
			over := time.After(longOutage)
			finish(w.committed.Load() + 3000)
			lonely.Commit(testenv.Event("lonely", "k", "the only one"))
			<-over
			require.GreaterOrEqual(t, w.db.Count("outbox_events"), 2000)
			require.Equal(t, 1, lonely.Count("outbox_events"))
			require.Less(t, strings.Count(busy.Logged(), "\n"), 20, "an outage makes few log lines")
			require.NoError(t, server.Start(t.Context()))

			lonely.WaitUntilDrained()
			require.Len(t, readAll(t, url, "lonely"), 1)
			w.verify(t, url, busy)
		})
	}
}

func TestABrokerThatIsUpButRefusesWrites(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, servers.StartRedis)
	client := server.Client()
	defer client.Close()
	w := newWorkload(t)
	r := startRelay(t, w.db.URL, server.URL(), impatient...)
	r.waitForShards(w.db)
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	over := time.After(longOutage)
	w.write(t)(3000)
	<-over
	require.Zero(t, w.db.Count("outbox_history"))
	require.Contains(t, r.Logged(), "OOM")
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	require.Zero(t, w.verify(t, server.URL(), r))
}

func TestRabbitMQWithNoQueueAndThenAMemoryAlarm(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, servers.StartRabbitMQ)
	w := newWorkload(t)
	r := startRelay(t, w.db.URL, server.URL(), impatient...)
	w.write(t)(1000)
	r.waitForLog("no queue is bound")
	require.EqualValues(t, w.committed.Load(), w.db.Count("outbox_log WHERE status = 'pending' AND attempts = 0"))
	testenv.CreateTopic(t, server.URL(), w.topic)
	w.db.WaitUntilDrained()

	require.NoError(t, server.Control(t.Context(), "set_vm_memory_high_watermark", "0.0000001"))
	w.write(t)(w.committed.Load() + 3000)
	r.terminate()
	require.Contains(t, r.Logged(), "publishing failed")
	require.Positive(t, w.db.Count("outbox_events"))
	require.Zero(t, w.db.Count("outbox_relays"))

	require.NoError(t, server.Control(t.Context(), "set_vm_memory_high_watermark", "0.6"))
	w.verify(t, server.URL(), startRelay(t, w.db.URL, server.URL()))
}
