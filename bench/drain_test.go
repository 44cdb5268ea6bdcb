// Package bench measures the outbox beside its peers, in one run on the same servers.
package bench

import (
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/servers"
	"github.com/outbox/outbox/internal/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/redisstreams"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	backlog = 200_000
	keys    = 10_000
	// backlogSQL makes payloads of exactly 256 bytes.
	backlogSQL = `(aggregate_type, aggregate_id, event_type, payload)
		SELECT 'order', n % $1, 'order.changed', ('{"pad":"' || left(repeat(md5(n::text), 8), 246) || '"}')::json
		FROM generate_series(1, $2::integer) n`
	textbookSQL = `CREATE TABLE textbook (
		id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text, event_type text, payload json, published_at timestamptz);
		CREATE INDEX ON textbook (id) WHERE published_at IS NULL`
)

// BenchmarkDrainToRedis drains the same backlog with the forwarder, at its default
// settings, and with the textbook loop.
func BenchmarkDrainToRedis(b *testing.B) {
	for name, settings := range map[string][]string{"no-persistence": {"appendonly no"}, "appendfsync-always": nil} {
		b.Run(name, func(b *testing.B) {
			server := testenv.Own(b, servers.StartRedis, settings...)
			client := server.Client()
			defer client.Close()
			var ours, textbook time.Duration
			for b.Loop() {
				ours += drainWithForwarder(b, testenv.NewDatabase(b), server)
				requireDelivered(b, client)
				textbook += drainWithTextbookLoop(b, client)
				requireDelivered(b, client)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*backlog)/ours.Seconds(), "outbox-events/s")
			b.ReportMetric(float64(b.N*backlog)/textbook.Seconds(), "textbook-events/s")
			b.ReportMetric(textbook.Seconds()/ours.Seconds(), "times-textbook")
		})
	}
}

func requireDelivered(b *testing.B, client *redis.Client) {
	b.Helper()
	require.EqualValues(b, backlog, client.XLen(b.Context(), "order").Val())
	require.NoError(b, client.Del(b.Context(), "order").Err())
}

func fill(db *testenv.Database, table string, events int) {
	db.Exec("INSERT INTO "+table+backlogSQL, keys, events)
	db.Exec("VACUUM ANALYZE " + table)
	db.Exec("CHECKPOINT")
}

func startRelay(b *testing.B, from forwarder.Store, transport transports.Transport, config forwarder.Config) (stop func()) {
	b.Helper()
	config.Logger = slog.New(slog.DiscardHandler)
	relay, err := forwarder.New(from, transport, config)
	require.NoError(b, err)
	return testenv.Background(b, relay.Run)
}

func drainWithForwarder(b *testing.B, db *testenv.Database, server *servers.Redis) time.Duration {
	b.Helper()
	fill(db, "outbox_events", backlog)
	publisher, err := redisstreams.Open(server.URL())
	require.NoError(b, err)
	defer publisher.Close()
	client := server.Client()
	defer client.Close()

	began := time.Now()
	stop := startRelay(b, db.Store, publisher, forwarder.Config{})
	testenv.WaitFor(b, "the stream to fill", func() bool { return client.XLen(b.Context(), "order").Val() >= backlog })
	stop()
	elapsed := time.Since(began)
	require.Equal(b, backlog, db.Count("outbox_history"))
	return elapsed
}

// drainWithTextbookLoop locks 100 rows, then publishes and marks them one by one.
func drainWithTextbookLoop(b *testing.B, client *redis.Client) time.Duration {
	b.Helper()
	ctx, db := b.Context(), testenv.EmptyDatabase(b, testenv.Postgres(b))
	db.Exec(textbookSQL)
	fill(db, "textbook", backlog)
	type row struct {
		ID                                        int64
		AggregateType, AggregateID, Type, Payload string
	}

	began := time.Now()
	for more := true; more; {
		require.NoError(b, pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, `SELECT id, aggregate_type, aggregate_id, event_type, payload::text FROM textbook
				WHERE published_at IS NULL ORDER BY id LIMIT 100 FOR UPDATE SKIP LOCKED`)
			batch, err := pgx.CollectRows(rows, pgx.RowToStructByPos[row])
			more = len(batch) > 0
			for _, r := range batch {
				fields := []any{"id", r.ID, "aggregate_id", r.AggregateID, "event_type", r.Type, "payload", r.Payload}
				if err := client.XAdd(ctx, &redis.XAddArgs{Stream: r.AggregateType, Values: fields}).Err(); err != nil {
					return err
				}
				if _, err := tx.Exec(ctx, "UPDATE textbook SET published_at = now() WHERE id = $1", r.ID); err != nil {
					return err
				}
			}
			return err
		}))
	}
	return time.Since(began)
}
