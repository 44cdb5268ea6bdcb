package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// poison returns the columns and values that make this broker refuse an event for good.
func poison(url string) string {
	if strings.HasPrefix(url, "amqp") {
		return `headers = '{"CC": "someone"}'` // It closes the channel.
	}
	return "payload = json_build_object('n', payload->'n', 'pad', repeat('x', 2000000))"
}

// refuse makes the broker refuse a topic, and returns a function that mends it.
func refuse(t *testing.T, url, topic string) (mend func()) {
	t.Helper()
	if !strings.HasPrefix(url, "redis") {
		return func() { anyStock.CreateTopic(t, url, topic) } // There is no such topic, or no queue.
	}
	client := redistest.Shared(t).Client()
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	require.NoError(t, client.Set(t.Context(), topic, "not a stream", 0).Err())
	return func() { require.NoError(t, client.Del(t.Context(), topic).Err()) }
}

func succeed(t *testing.T, db *testenv.Database, args ...string) string {
	t.Helper()
	output, err := command(t, db, args...)
	require.NoError(t, err, output)
	return output
}

func waitForDiagnosis(t *testing.T, db *testenv.Database, want string) {
	t.Helper()
	testenv.WaitFor(t, "the doctor to say "+want, func() bool {
		output, err := command(t, db, "doctor")
		return err != nil && strings.Contains(output, want)
	})
}

func TestAPoisonEventHoldsOnlyItsKeyUntilRetriedOrDiscarded(t *testing.T) {
	t.Parallel()
	behind, second := *fullLoad, 500
	onRedisOrEachBroker(t, func(t *testing.T, url string) {
		db, topic := testenv.NewDatabase(t), testenv.Name()
		anyStock.CreateTopic(t, url, topic)
		db.Fill(topic, "held", 1, 1+behind)
		db.Exec("UPDATE outbox_events SET "+poison(url)+" WHERE sequence IN (1, $1)", second)
		db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload)
		         SELECT $1, n % 100, 'other', json_build_object('n', $2 + n) FROM generate_series(1, 1000) n`, topic, 1+behind)
		r := startProgram(t, plainBuild(t), db.URL, url)
		db.WaitForCount(1000, "outbox_history")
		waitForDiagnosis(t, db, "has dead letters (1) and held keys (1)")
		require.Equal(t, behind, db.Count("outbox_log WHERE status = 'pending' AND attempts = 0"))

		db.Exec(`UPDATE outbox_events SET headers = NULL, payload = '{"n": 1}' WHERE sequence = 1`)
		require.Contains(t, succeed(t, db, "dead", "retry", "--topic", topic), "1 dead letter retried")
		db.WaitForCount(1, "outbox_events WHERE sequence = $1 AND dead_at IS NOT NULL", second)
		db.WaitForCount(1000+second-1, "outbox_history")
		require.Contains(t, succeed(t, db, "dead", "discard", "--aggregate-id", "held0"), "1 dead letter discarded")
		for left := behind; left > 0; left -= behind / 10 { // One key on RabbitMQ takes a round trip per event.
			testenv.WaitFor(t, "the key to drain", func() bool { return db.Count("outbox_events WHERE sequence = $1", behind-left+behind/10) == 0 })
		}
		db.WaitUntilDrained()
		r.terminate()
		requireDelivered(t, db, url, topic, behind+1000, history.Options{})
	})
}

func TestARefusingTopicHoldsOnlyItselfUntilMended(t *testing.T) {
	onEachBroker(t, func(t *testing.T, url string) {
		db, refusing, working := testenv.NewDatabase(t), testenv.Name(), testenv.Name()
		mend := refuse(t, url, refusing)
		anyStock.CreateTopic(t, url, working)
		db.Fill(refusing, "k", 500, 10_000)
		db.Fill(working, "k", 500, 1000)
		r := startRelay(t, db.URL, url, impatient...)
		db.WaitForCount(1000, "outbox_history")
		waitForDiagnosis(t, db, strconv.Quote(refusing)+" is paused with 10000 pending")
		mend()
		db.WaitUntilDrained()
		r.terminate()
		require.Zero(t, db.Count("outbox_log WHERE attempts > 0"))
		requireDelivered(t, db, url, refusing, 10_000, history.Options{})
		requireDelivered(t, db, url, working, 1000, history.Options{})
	})
}

func TestALonePoisonEventIsNotTakenForAnOutage(t *testing.T) {
	onEachBroker(t, func(t *testing.T, url string) {
		db, topic := testenv.NewDatabase(t), testenv.Name()
		anyStock.CreateTopic(t, url, topic)
		db.Fill(topic, "k", 1, 1)
		db.Exec("UPDATE outbox_events SET " + poison(url))
		r := startRelay(t, db.URL, url)
		r.waitForLog("dead letter")
		require.Equal(t, 1, db.Count("outbox_log WHERE status = 'dead' AND attempts = 1"))
		require.NotContains(t, r.Logged(), "publishing failed")
	})
}

func TestOneOversizedEventAmongGoodOnesIsTheOnlyDeadOne(t *testing.T) {
	onEachBroker(t, func(t *testing.T, url string) {
		db, topic := testenv.NewDatabase(t), testenv.Name()
		if strings.HasPrefix(url, "amqp") {
			url = testenv.Own(t, rabbitmqtest.Start, "max_message_size = 1048576").URL()
		}
		anyStock.CreateTopic(t, url, topic)
		db.Fill(topic, "k", 200, 200)
		db.Exec("UPDATE outbox_events SET " + poison("") + " WHERE sequence = 100")
		startRelay(t, db.URL, url)
		db.WaitForCount(199, "outbox_log WHERE status = 'published' AND attempts = 0")
		db.WaitForCount(1, "outbox_log WHERE status = 'dead' AND sequence = 100")
	})
}
