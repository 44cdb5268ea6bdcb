package bench

import (
	"context"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/compare"
	"github.com/outbox/outbox/internal/rig"
	"github.com/outbox/outbox/internal/servers"
	"github.com/outbox/outbox/internal/testenv"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports/redisstreams"
)

var (
	sources = []string{"polling", "notify", "wal", "debezium"}
	load    = rig.Workload{Seed: 1, PayloadBytes: 256}
)

// databaseFor returns a database with the lowest wal_level that a source can use.
func databaseFor(b *testing.B, source string) *testenv.Database {
	b.Helper()
	level := map[bool]string{false: "replica", true: "logical"}[source == "wal" || source == "debezium"]
	return testenv.DatabaseOn(b, testenv.Own(b, servers.StartPostgres, "wal_level="+level, "max_wal_size=4GB"))
}

func startDebezium(b *testing.B, db *testenv.Database, kafka *servers.Kafka, schema string) *servers.Debezium {
	b.Helper()
	return testenv.Own(b, func(ctx context.Context, _ ...string) (*servers.Debezium, error) {
		return servers.StartDebezium(ctx, kafka, db.URL, schema)
	})
}

// BenchmarkSourceLatency times events to a Kafka consumer, after a warm-up: at a steady rate,
// and one at a time after a quiet spell.
func BenchmarkSourceLatency(b *testing.B) {
	broker, kafka := kafkaBroker(b)
	for _, source := range sources {
		b.Run(source, func(b *testing.B) {
			ctx, db := b.Context(), databaseFor(b, source)
			config := rig.Config{Database: db.Pool.Config(), Broker: broker, Topics: 1, Keys: keys, Writers: 8, Patience: testenv.Patience, Direct: true}
			if source == "wal" {
				config.WAL = &wal.Config{}
			}
			r, err := rig.Open(ctx, config)
			require.NoError(b, err)
			defer r.Close()
			if source != "notify" {
				db.Exec(r.SQL("ALTER TABLE trial.outbox_events DISABLE TRIGGER outbox_notify"))
			}
			if r.StartConsumer(); source == "debezium" {
				require.NoError(b, r.Store.SetDebezium(ctx, true))
				defer startDebezium(b, db, kafka, r.Schema).Kill()
			} else {
				_, err := r.StartRelay("relay")
				require.NoError(b, err)
			}
			offer := func(perSecond, count int) compare.Latency[float64] {
				before := len(r.Journal.Records())
				require.NoError(b, r.Offer(ctx, load, rig.Timetable{Start: r.Journal.Now(), PerSecond: perSecond, Count: count}))
				require.NoError(b, r.AwaitConsumed(ctx))
				return compare.LatencyOf(r.Journal.Records()[before:])
			}
			offer(1000, 1)
			offer(1000, 20_000)
			for b.Loop() {
				steady, quiet := offer(1000, 10_000), offer(1, 15)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(steady.P50, "p50-ms")
				b.ReportMetric(steady.P99, "p99-ms")
				b.ReportMetric(quiet.P50, "quiet-p50-ms")
			}
			require.NoError(b, history.Check(r.Journal.Records(), history.Options{}).Err())
			if source == "wal" {
				require.Greater(b, r.ReadFromWAL(ctx), int64(25_000))
			}
		})
	}
}

func kafkaBroker(b *testing.B) (target.Broker, *servers.Kafka) {
	b.Helper()
	kafka := testenv.Own(b, servers.StartKafka)
	broker, err := target.FromURL(kafka.URL())
	require.NoError(b, err)
	return broker, kafka
}

// BenchmarkSourceWriters has 32 writers commit a row and an event each, with no relay running,
// in turn with the same on a bare table of the textbook's kind.
func BenchmarkSourceWriters(b *testing.B) {
	for _, source := range sources {
		b.Run(source, func(b *testing.B) {
			db := databaseFor(b, source)
			db.Exec(textbookSQL + "; CREATE TABLE orders (id bigserial PRIMARY KEY, item text)")
			if source != "notify" {
				db.Exec("ALTER TABLE outbox_events DISABLE TRIGGER outbox_notify")
			}
			require.NoError(b, db.Store.SetDebezium(b.Context(), source == "debezium"))
			for b.Loop() {
				var ours, bare writing
				for range 3 {
					ours.measure(b, db, func(ctx context.Context, tx pgx.Tx, e outbox.Event) error { return db.Store.Enqueue(ctx, tx, e) })
					bare.measure(b, db, func(ctx context.Context, tx pgx.Tx, e outbox.Event) error {
						_, err := tx.Exec(ctx, "INSERT INTO textbook (aggregate_type, aggregate_id, event_type, payload) VALUES ($1, $2, $3, $4)",
							e.AggregateType, e.AggregateID, e.Type, e.Payload)
						return err
					})
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(ours.perSecond(), "tx/s")
				b.ReportMetric(ours.perSecond()/bare.perSecond(), "of-textbook")
				b.ReportMetric(float64(ours.walBytes)/float64(ours.commits), "WAL-B/tx")
			}
		})
	}
}

type writing struct {
	commits, walBytes int64
	took              time.Duration
}

func (w *writing) perSecond() float64 { return float64(w.commits) / w.took.Seconds() }

func (w *writing) measure(b *testing.B, db *testenv.Database, enqueue func(context.Context, pgx.Tx, outbox.Event) error) {
	b.Helper()
	const writers, commits = 32, 15_000
	config := db.Pool.Config()
	config.MaxConns, config.ShouldPing = writers, nil
	pool, err := pgxpool.NewWithConfig(b.Context(), config)
	require.NoError(b, err)
	defer pool.Close()
	event := outbox.Event{AggregateType: "order", Type: "order.placed"}
	rig.Sized(rand.New(rand.NewPCG(load.Seed, 0)), load.PayloadBytes)(&event)
	write := func(count int64) {
		var next atomic.Int64
		group, ctx := errgroup.WithContext(b.Context())
		for range writers {
			group.Go(func() (err error) {
				for e := event; err == nil && next.Add(1) <= count; {
					err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
						if err := tx.QueryRow(ctx, "INSERT INTO orders (item) VALUES ('kettle') RETURNING (id % 10000)::text").Scan(&e.AggregateID); err != nil {
							return err
						}
						return enqueue(ctx, tx, e)
					})
				}
				return err
			})
		}
		require.NoError(b, group.Wait())
	}
	write(1000) // Connections and plans.
	const position = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint"
	from, began := testenv.Value[int64](db, position), time.Now()
	write(commits)
	w.took += time.Since(began)
	w.commits, w.walBytes = w.commits+commits, w.walBytes+testenv.Value[int64](db, position)-from
}

// BenchmarkHugeTransaction has a relay that reads the WAL take one transaction of a million events.
func BenchmarkHugeTransaction(b *testing.B) {
	const million = 1_000_000
	server := testenv.Own(b, servers.StartRedis, "appendonly no")
	client := server.Client()
	defer client.Close()
	publisher, err := redisstreams.Open(server.URL())
	require.NoError(b, err)
	defer publisher.Close()
	for b.Loop() {
		db := databaseFor(b, "wal")
		log, err := wal.New(db.Store, wal.Config{MaxLagBytes: 8 << 30})
		require.NoError(b, err)
		stop := startRelay(b, log, publisher, forwarder.Config{})
		db.WaitForCount(1, "outbox_relays WHERE streaming")
		reader := testenv.Value[int](db, "SELECT active_pid FROM pg_replication_slots")
		runtime.GC()
		db.Exec("INSERT INTO outbox_events"+backlogSQL, keys, million)
		committed := testenv.Value[string](db, "SELECT pg_current_wal_lsn()::text")
		heap, peak := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, uint64(0)
		testenv.WaitFor(b, "all to be published, and decoded too", func() bool {
			metrics.Read(heap)
			peak = max(peak, heap[0].Value.Uint64())
			return client.XLen(b.Context(), "order").Val() >= million &&
				db.Count("pg_replication_slots WHERE active_pid = $1 AND confirmed_flush_lsn >= $2::text::pg_lsn", reader, committed) == 1
		})
		stop()
		require.EqualValues(b, million, client.XLen(b.Context(), "order").Val())
		require.NoError(b, client.Del(b.Context(), "order").Err())
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(peak)/(1<<20), "live-heap-MiB")
		b.ReportMetric(float64(peak)/forwarder.DefaultMaxBufferBytes, "of-cap")
	}
}
