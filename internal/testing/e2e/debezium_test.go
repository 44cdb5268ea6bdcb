//go:build soak

package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/kafka"
)

// startDebezium runs the shipped configuration, under a role with only the documented rights.
func startDebezium(t *testing.T, db *testenv.Database, broker *kafkatest.Server, schema string) *kafkatest.Debezium {
	t.Helper()
	role, url := db.Role()
	db.Exec("ALTER ROLE " + role + " REPLICATION")
	output, err := command(t, db, "debezium", "enable", "--schema", schema)
	require.NoError(t, err, output)
	grants, err := command(t, db, "grants", "--debezium-role", role, "--schema", schema)
	require.NoError(t, err)
	db.Exec(grants)

	connect := testenv.Own(t, func(ctx context.Context, settings ...string) (*kafkatest.Debezium, error) {
		return kafkatest.StartDebezium(ctx, broker, url, schema, settings...)
	}, "offset.flush.interval.ms=1000")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(connect.Log())
		}
	})
	return connect
}

// expanding does what a consumer of the writers' own headers must do under Debezium.
type expanding struct{ message.Subscriber }

func (e expanding) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := e.Subscriber.Subscribe(ctx, topic)
	expanded := make(chan *message.Message)
	go func() {
		defer close(expanded)
		for msg := range messages {
			var own map[string]string
			_ = json.Unmarshal([]byte(msg.Metadata["headers"]), &own) // Most have none.
			maps.Copy(msg.Metadata, own)
			select {
			case expanded <- msg:
			case <-ctx.Done():
			}
		}
	}()
	return expanded, err
}

func TestDebeziumPassesTheCheckerAndFeedsTheInbox(t *testing.T) {
	ctx, db, broker := t.Context(), logicalDatabase(t), testenv.Own(t, kafkatest.Start)
	described, err := target.FromURL(broker.URL())
	require.NoError(t, err)
	open := described.OpenSubscriber
	described.OpenSubscriber = func(dial target.Dial, topic string) (message.Subscriber, error) {
		subscriber, err := open(dial, topic)
		return expanding{subscriber}, err
	}
	r, err := rig.Open(ctx, rig.Config{Database: pgsandbox.Provider{Config: db.Pool.Config()}, Broker: described, Topics: 2, Keys: 50, Writers: 4, Patience: testenv.Patience})
	require.NoError(t, err)
	defer r.Close()
	r.StartConsumer()
	var seed uint64
	write := func() {
		var writers sync.WaitGroup
		for _, begin := range []rig.BeginFunc{r.WriterPool.BeginNative, r.WriterPool.BeginPlainSQL, r.WriterPool.BeginNative, r.WriterPool.BeginPlainSQL} {
			seed++
			random := rand.New(rand.NewPCG(seed, 0))
			writers.Go(func() {
				for range 200 {
					keys := []int{r.Key(random, 0.1), r.Key(random, 0.1), r.Key(random, 0.1)}
					r.Write(ctx, begin, rig.Write{Keys: keys, Fill: rig.FillAwkward(random), RollBack: random.IntN(10) == 0})
				}
			})
		}
		writers.Wait()
	}

	t.Log("what was pending before goes by snapshot, and the rest by the log")
	write()
	connect := startDebezium(t, db, broker, r.Name)
	write()
	require.NoError(t, r.AwaitConsumed(ctx))
	write()
	require.NoError(t, r.AwaitPublished(ctx), "rows must not pile up")

	t.Log("Kafka Connect is killed with events on their way")
	write()
	connect.Kill()
	write()
	require.NoError(t, connect.Start(ctx))
	require.NoError(t, r.AwaitConsumed(ctx))

	t.Log("its slot is lost while it is down")
	connect.Kill()
	testenv.WaitFor(t, "the slot to be dropped", func() bool {
		_, err := db.Pool.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
		return err == nil
	})
	write()
	require.NoError(t, connect.Start(ctx))
	require.NoError(t, r.AwaitConsumed(ctx))
	require.NoError(t, r.AwaitPublished(ctx))

	t.Log("its slot moves on while only other tables are written")
	db.Exec("CREATE TABLE other AS SELECT generate_series(1, 100000)")
	db.WaitForCount(1, "pg_replication_slots WHERE confirmed_flush_lsn > $1::text::pg_lsn", testenv.Value[string](db, "SELECT pg_current_wal_lsn()::text"))
	output, err := command(t, db, "doctor", "--schema", r.Name)
	require.NoError(t, err, output)

	t.Log("our relay takes over from a connector that has died")
	write()
	connect.Kill()
	write()
	relay, err := r.StartRelay("successor")
	require.NoError(t, err)
	require.NoError(t, r.Sandbox.Store().SetDebezium(ctx, false))
	write()
	verdict, err := r.Finish(ctx, []rig.Relay{relay}, history.Options{AllowDuplicates: true})
	require.NoError(t, err)
	require.NoError(t, verdict.Err())
	require.Greater(t, verdict.Delivered, 15_000)
	require.Equal(t, verdict.Committed, db.Count(r.Name+".outbox_history"))
	t.Logf("%d events, %d duplicates", verdict.Delivered, verdict.Duplicates)

	requireInboxTakesEachOnce(t, db, broker, r.TopicNames, verdict.Committed)
}

func requireInboxTakesEachOnce(t *testing.T, db *testenv.Database, broker *kafkatest.Server, topics []string, events int) {
	t.Helper()
	db.Exec("CREATE TABLE handled (place serial, id uuid, topic text, key text, sequence bigint)")
	in, err := inbox.New(db.Store, db.Pool, inbox.Config{Consumer: "billing"})
	require.NoError(t, err)
	config, err := kafka.ParseURL(broker.URL())
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var consuming sync.WaitGroup
	defer consuming.Wait()
	defer stop()
	for _, topic := range topics {
		subscriber, err := kafka.NewSubscriber(config, transports.SubscriberConfig{Consumer: "billing"})
		require.NoError(t, err)
		consuming.Go(func() {
			defer subscriber.Close()
			_ = in.Consume(ctx, subscriber, topic, func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
				if msg.Metadata[outbox.HeaderEventType] == "" {
					return nil // One of the rig's closing markers.
				}
				_, err := tx.Exec(ctx, "INSERT INTO handled (id, topic, key, sequence) VALUES ($1, $2, $3, $4::text::bigint)",
					msg.UUID, topic, msg.Metadata[outbox.HeaderAggregateID], msg.Metadata[outbox.HeaderSequence])
				return err
			})
		})
	}
	db.WaitForCount(events, "(SELECT DISTINCT id FROM handled) AS ids")
	require.Zero(t, db.Count("(SELECT sequence <= lag(sequence) OVER (PARTITION BY topic, key ORDER BY place) AS late FROM handled) AS h WHERE late"))
}

// kafkaRecords returns a topic's records by their id, as Kafka has them.
func kafkaRecords(t *testing.T, broker *kafkatest.Server, topic string, count int) map[string]*sarama.ConsumerMessage {
	t.Helper()
	consumer, err := sarama.NewConsumer([]string{broker.Address()}, sarama.NewConfig())
	require.NoError(t, err)
	defer consumer.Close()
	partitions, err := consumer.Partitions(topic)
	require.NoError(t, err)
	var mu sync.Mutex
	records := map[string]*sarama.ConsumerMessage{}
	for _, partition := range partitions {
		reader, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
		require.NoError(t, err)
		defer reader.AsyncClose()
		go func() {
			for record := range reader.Messages() {
				mu.Lock()
				records[headersOf(record)["id"]] = record
				mu.Unlock()
			}
		}()
	}
	testenv.WaitFor(t, "the records of "+topic, func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(records) == count
	})
	return records
}

func headersOf(record *sarama.ConsumerMessage) map[string]string {
	headers := map[string]string{}
	for _, header := range record.Headers {
		if len(header.Value) > 0 {
			headers[string(header.Key)] = string(header.Value)
		}
	}
	at, _ := time.Parse(time.RFC3339, headers["occurred_at"]) // Debezium keeps trailing zeros.
	headers["occurred_at"] = at.String()
	return headers
}

func TestDebeziumAndOurRelayWriteTheSameRecords(t *testing.T) {
	db, broker := logicalDatabase(t), testenv.Own(t, kafkatest.Start)
	connect := startDebezium(t, db, broker, "public")
	db.Fill("warm", "k", 1, 1)
	db.WaitUntilDrained()
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_type, aggregate_id, event_type, content_type, schema_version, traceparent, tracestate, payload, payload_binary)
		SELECT a, b, '주문-' || k, 'order.paid', c, k, d, d, e::json, f::bytea FROM generate_series(1, 8) k, (VALUES
		    ('payment', 'order', NULL, 'x', E'{"z" : 1.10,\n"z":"김\\u0000"} ', NULL), ('', 'order', 'text/plain', NULL, NULL, '\x00ff'),
		    (NULL, NULL, NULL, NULL, NULL, '\x'), (NULL, 'order', '', NULL, 'null', NULL)) v(a, b, c, d, e, f)`)
	db.WaitUntilDrained()

	// Our relay sends the same events again, under the topic names of Debezium's own default.
	connect.Kill()
	_, err := db.Store.Replay(t.Context(), store.ReplayOptions{Filter: store.Filter{All: true}})
	require.NoError(t, err)
	startRelay(t, db.URL, broker.URL(), "--topic-prefix", "outbox.event.")
	db.WaitUntilDrained()
	for topic, count := range map[string]int{"payment": 8, "order": 16, "events": 8} {
		theirs := kafkaRecords(t, broker, topic, count)
		for id, want := range kafkaRecords(t, broker, "outbox.event."+topic, count) {
			got := theirs[id]
			require.Equal(t, want.Partition, got.Partition)
			require.Equal(t, want.Key, got.Key)
			require.Equal(t, want.Value, got.Value)
			require.Equal(t, headersOf(want), headersOf(got))
		}
	}
}
