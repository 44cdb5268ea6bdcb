package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// These are outages that only one broker has. The conformance suite has the rest.

// longOutage outlasts every attempt that these relays allow.
const longOutage = 35 * time.Second

var impatient = []string{"--max-attempts", "2", "--retry-backoff", "10ms"}

func TestABrokerThatIsUpButRefusesWrites(t *testing.T) {
	t.Parallel()
	server, db := testenv.Own(t, redistest.Start), testenv.NewDatabase(t)
	client := server.Client()
	defer client.Close()
	r := startRelay(t, db.URL, server.URL(), impatient...)
	r.waitForShards(db)
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	over := time.After(longOutage)
	db.Fill("order", "k", 100, 3000)
	<-over
	require.Zero(t, db.Count("outbox_history"))
	require.Contains(t, r.Logged(), "OOM")
	require.Less(t, strings.Count(r.Logged(), "\n"), 20, "an outage makes few log lines")
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	db.WaitForCount(3000, "outbox_history WHERE attempts = 0")
	requireDelivered(t, db, server.URL(), "order", 3000, history.Options{})
}

func TestRabbitMQWithNoQueueAndThenAMemoryAlarm(t *testing.T) {
	t.Parallel()
	server, db := testenv.Own(t, rabbitmqtest.Start), testenv.NewDatabase(t)
	r := startRelay(t, db.URL, server.URL(), impatient...)
	db.Fill("order", "k", 100, 1000)
	r.waitForLog("no queue is bound")
	require.Equal(t, 1000, db.Count("outbox_log WHERE status = 'pending' AND attempts = 0"))
	anyStock.CreateTopic(t, server.URL(), "order")
	db.WaitUntilDrained()

	require.NoError(t, server.Control(t.Context(), "set_vm_memory_high_watermark", "0.0000001"))
	db.Fill("order", "k", 100, 3000)
	r.waitForLog("publishing failed")
	r.terminate()
	require.Positive(t, db.Count("outbox_events"))
	require.Zero(t, db.Count("outbox_relays"))

	require.NoError(t, server.Control(t.Context(), "set_vm_memory_high_watermark", "0.6"))
	r = startRelay(t, db.URL, server.URL())
	db.WaitForCount(4000, "outbox_history WHERE attempts = 0")
	r.terminate()
	requireDelivered(t, db, server.URL(), "order", 4000, history.Options{AllowDuplicates: true})
}
