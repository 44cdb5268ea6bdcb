package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/servers"
	"github.com/outbox/outbox/internal/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports/brokers"
)

func milliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }

// BenchmarkPriority times a payment, from the relay's start to a consumer, that is
// last in the table behind a million orders. Then it times one that is enqueued during
// the catch-up. On Redis it also times the first without a weight.
func BenchmarkPriority(b *testing.B) {
	for name, start := range map[string]func(*testing.B) string{
		"redis": func(b *testing.B) string { return testenv.Own(b, servers.StartRedis).URL() },
		"kafka": func(b *testing.B) string { return testenv.Own(b, servers.StartKafka).URL() },
		"rabbitmq": func(b *testing.B) string {
			return testenv.Own(b, servers.StartRabbitMQ, "default_queue_type = quorum").URL()
		},
	} {
		b.Run(name, func(b *testing.B) {
			url, db := start(b), testenv.NewDatabase(b)
			publisher, err := brokers.Open(url)
			require.NoError(b, err)
			defer publisher.Close()
			testenv.CreateTopic(b, url, "order")
			nextPayment, _ := testenv.Subscribe(b, url, "payment")
			// pay enqueues a payment, runs next, and times the payment's arrival.
			pay := func(next func()) time.Duration {
				began := time.Now()
				db.Commit(testenv.Event("payment", "k", "paid"))
				next()
				nextPayment()
				return time.Since(began)
			}

			const million = 1_000_000
			for b.Loop() {
				var stop func()
				fill(db, "outbox_events", million-db.Count("outbox_events"))
				weighted := pay(func() {
					stop = startRelay(b, db.Store, publisher, forwarder.Config{Topics: map[string]forwarder.TopicConfig{"payment": {Weight: 10}}})
				})
				var slowest time.Duration
				for range 10 {
					slowest = max(slowest, pay(func() {}))
				}
				stop()
				require.Greater(b, db.Count("outbox_events"), million/2)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(milliseconds(weighted), "from-start-ms")
				b.ReportMetric(milliseconds(slowest), "slowest-of-10-ms")
				if name == "redis" {
					fill(db, "outbox_events", million-db.Count("outbox_events"))
					plain := pay(func() { stop = startRelay(b, db.Store, publisher, forwarder.Config{}) })
					stop()
					b.ReportMetric(milliseconds(plain), "unweighted-ms")
					b.ReportMetric(plain.Seconds()/weighted.Seconds(), "times-sooner")
				}
			}
		})
	}
}

// BenchmarkPrune compares pruning with the drain that filled the history.
func BenchmarkPrune(b *testing.B) {
	server := testenv.Own(b, servers.StartRedis, "appendonly no")
	client := server.Client()
	defer client.Close()
	for b.Loop() {
		db := testenv.NewDatabase(b)
		drain := drainWithForwarder(b, db, server)
		requireDelivered(b, client)
		began := time.Now()
		result, err := db.Store.Prune(b.Context(), store.PruneOptions{OlderThan: time.Microsecond})
		prune := time.Since(began)
		require.NoError(b, err)
		require.EqualValues(b, backlog, result.Pruned)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(backlog/prune.Seconds(), "pruned/s")
		b.ReportMetric(drain.Seconds()/prune.Seconds(), "times-drain")
	}
}

// BenchmarkStatus compares Status with a plain count by topic, on ten million pending events.
func BenchmarkStatus(b *testing.B) {
	const rows = 10_000_000
	db := testenv.DatabaseOn(b, testenv.Own(b, servers.StartPostgres, "max_wal_size=8GB"))
	for range 10 {
		db.Exec(`SET LOCAL session_replication_role = replica; INSERT INTO outbox_events (topic, aggregate_id, event_type, payload)
		         SELECT 'topic' || n % 10, n % 10000, 'e', to_json(repeat('x', 254)) FROM generate_series(1, 1000000) n`)
	}
	db.Exec("CHECKPOINT")
	for b.Loop() {
		began := time.Now()
		status, err := db.Store.Status(b.Context())
		ours := time.Since(began)
		require.NoError(b, err)
		require.Len(b, status.Topics, 10)
		require.InEpsilon(b, rows/10, status.Topics[0].Pending, 0.1)

		began = time.Now()
		db.Exec("SELECT destination, count(*), min(created_at) FROM outbox_events GROUP BY 1")
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(milliseconds(ours), "status-ms")
		b.ReportMetric(time.Since(began).Seconds()/ours.Seconds(), "times-counting")
	}
}
