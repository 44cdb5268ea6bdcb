package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

var thousandKeys = workload{keys: 1000, topics: 1, payloadBytes: 256}

// BenchmarkConsumerConcurrency has each consumer empty a topic with a handler that takes 50 ms, in about ten seconds.
func BenchmarkConsumerConcurrency(b *testing.B) {
	const concurrency, delay = 32, 50 * time.Millisecond
	const ideal = concurrency * int(time.Second/delay)
	onEach(b, threeBrokers, func(b *testing.B, s stage) {
		serialEvents := 100
		stock, stockEvents := consumerSettings{Stock: true, Concurrency: concurrency, Delay: delay}, 10*ideal
		if _, onKafka := s.broker.(kafkaBroker); onKafka {
			// One member of a group reads all partitions at once, and more members would only divide them.
			serialEvents, stock.Concurrency, stockEvents = 600, 1, 600
		}
		for range *rounds {
			s.tryConsumer(b, "concurrency-32", thousandKeys, func(t *trial) {
				rate := t.timeConsumer(consumerSettings{Concurrency: concurrency, Delay: delay}, 10*ideal)
				t.record("%-of-ideal", 100*rate/float64(ideal))
			})
			s.tryConsumer(b, "concurrency-0", thousandKeys, func(t *trial) {
				t.timeConsumer(consumerSettings{Delay: delay}, serialEvents)
			})
			s.tryConsumer(b, "watermill", thousandKeys, func(t *trial) { t.timeConsumer(stock, stockEvents) })
		}
		s.compare("events/s", "concurrency-32", "concurrency-0")
		s.compare("events/s", "concurrency-32", "watermill")
	})
}

// BenchmarkConsumerBatches has a handler that does nothing but write its rows.
func BenchmarkConsumerBatches(b *testing.B) {
	onEach(b, threeBrokers, func(b *testing.B, s stage) {
		for range *rounds {
			s.tryConsumer(b, "batches-of-500", thousandKeys, func(t *trial) { t.timeConsumer(consumerSettings{BatchSize: 500}, 100_000) })
			s.tryConsumer(b, "concurrency-0", thousandKeys, func(t *trial) { t.timeConsumer(consumerSettings{}, 4000) })
			if _, onKafka := s.broker.(kafkaBroker); onKafka { // There, 0 has a handler for each partition.
				s.tryConsumer(b, "concurrency-1", thousandKeys, func(t *trial) { t.timeConsumer(consumerSettings{Concurrency: 1}, 4000) })
			}
		}
		s.compare("events/s", "batches-of-500", "concurrency-0")
		s.compare("events/s", "batches-of-500", "concurrency-1")
	})
}

// BenchmarkConsumerMemory runs consumers for a few seconds each, on backlogs that both exceed what is read ahead.
// Half of the events have one key, so that blocking it soon fills the consumer with messages that must wait.
func BenchmarkConsumerMemory(b *testing.B) {
	load := thousandKeys
	load.hotShare = 0.5
	onEach(b, threeBrokers, func(b *testing.B, s stage) {
		for range *rounds {
			for _, count := range []int{50_000, 1_000_000} {
				s.tryConsumer(b, fmt.Sprint(count), load, func(t *trial) { t.weighConsumers(count, 6*time.Second) })
			}
		}
		s.compare("blocked-resident-MB", "1000000", "50000")
		s.compare("resident-MB", "1000000", "50000")
	})
}

// tryConsumer is [stage.try] for a trial that has no relay, and judges itself.
func (s stage) tryConsumer(b *testing.B, name string, load workload, run func(*trial)) {
	measure(b, name, func(b *testing.B) { run(s.open(b, contender{name: name, prepare: createEffects}, load)) })
}

func createEffects(t *trial) {
	migrate(t)
	t.db.Exec(effectsTable)
}

// subscribeOurs has the broker keep the trial's events for our subscriber.
func (t *trial) subscribeOurs() {
	topic := t.ledger.topicNames[0]
	subscriber, err := brokers.OpenSubscriber(t.broker.URL(), transports.SubscriberConfig{Consumer: topic})
	require.NoError(t.tb, err)
	defer subscriber.Close()
	require.NoError(t.tb, subscriber.SubscribeInitialize(topic))
	if q, onRabbit := t.topics.(queues); onRabbit {
		q.deleteQueue(topic) // It would get a copy of each event.
		t.tb.Cleanup(func() { q.deleteQueue(topic + "_" + topic) })
	}
}

// publishBacklog sends events straight to the broker, in parts that fit in memory.
func (t *trial) publishBacklog(count int) {
	for part := 100_000; count > 0; count -= part {
		t.sendDirectly(min(part, count))
	}
	t.db.Exec("CHECKPOINT")
}

func (t *trial) startConsumerJob(settings consumerSettings) {
	settings.Topic = t.ledger.topicNames[0]
	t.relays = append(t.relays, startJob(t.tb, job{DatabaseURL: t.db.URL, BrokerURL: t.broker.URL(), Consumer: &settings}))
}

// countEffectsBegun includes the effects that have yet to be committed, which makes it cheap enough to poll.
func (t *trial) countEffectsBegun() int {
	return testenv.Value[int](t.db, "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM effects_number_seq")
}

// timeConsumer has a consumer empty a backlog, and returns its rate from the start of its first handler to its last write.
// Only Watermill's may handle events out of order.
func (t *trial) timeConsumer(settings consumerSettings, count int) (perSecond float64) {
	if !settings.Stock {
		t.subscribeOurs()
	}
	t.publishBacklog(count)
	databaseCPU := t.databaseCPU()
	t.startConsumerJob(settings)
	t.await("the consumer to reach the end", func() int { return count - t.countEffectsBegun() })
	t.await("the last effects", func() int { return count - t.db.Count("effects") })
	used := t.stopRelays()
	databaseCPU = t.databaseCPU() - databaseCPU

	t.readEffects()
	verdict := t.ledger.verdict()
	if settings.Stock {
		require.Zero(t.tb, verdict.Lost+verdict.Phantom+verdict.Corrupt+verdict.Duplicates, verdict.Err())
	} else {
		require.NoError(t.tb, verdict.Err())
	}
	t.record("out-of-order", float64(verdict.Reordered))
	t.record("consumer-µs/event", float64(used.CPU.Microseconds())/float64(count))
	t.record("database-µs/event", float64(databaseCPU.Microseconds())/float64(count))
	seconds := testenv.Value[float64](t.db, "SELECT extract(epoch FROM max(at) - min(at))::float8 FROM effects")
	return t.record("events/s", float64(count)/(seconds+settings.Delay.Seconds()))
}

// weighConsumers records the peak memory of a consumer whose hot key is blocked, and then of one that carries on from there.
func (t *trial) weighConsumers(count int, each time.Duration) {
	t.subscribeOurs()
	t.publishBacklog(count)
	hot := fmt.Sprint(keyPrefix, hotKey)
	weigh := func(unit string, blockedKey string) {
		before := t.countEffectsBegun()
		t.startConsumerJob(consumerSettings{Concurrency: 32, BlockedKey: blockedKey})
		t.await("the consumer to begin", func() int { return before + 1 - t.countEffectsBegun() })
		time.Sleep(each)
		t.record(unit, float64(t.stopRelays().PeakResidentBytes)/1e6)
		hasWaited := t.db.Count("effects WHERE aggregate_id = $1", hot) == 0
		require.Equal(t.tb, blockedKey == hot, hasWaited, "the hot key waits only while it is blocked")
	}
	weigh("blocked-resident-MB", hot)
	weigh("resident-MB", "")
	t.readEffects()
	require.NoError(t.tb, t.ledger.verdictSoFar().Err())
}

// readEffects notes the handlers' rows in the ledger, in the order in which they were written.
func (t *trial) readEffects() {
	const query = "SELECT id, aggregate_id, event_type, sequence, payload FROM effects ORDER BY number"
	rows, _ := t.db.Pool.Query(t.tb.Context(), query)
	var id, key, eventType, sequence string
	var payload []byte
	_, err := pgx.ForEachRow(rows, []any{&id, &key, &eventType, &sequence, &payload}, func() error {
		headers := message.Metadata{outbox.HeaderAggregateID: key, outbox.HeaderEventType: eventType, outbox.HeaderSequence: sequence}
		t.ledger.delivered(0, id, headers.Get, payload)
		return nil
	})
	require.NoError(t.tb, err)
}

func TestEveryConsumerPassesATrial(t *testing.T) {
	s := newStage(t, redisInMemory)
	t.Cleanup(func() { taken = figures{values: map[label][]float64{}} })
	for name, settings := range map[string]consumerSettings{
		"concurrent": {Concurrency: 32}, "batches": {BatchSize: 500}, "watermill": {Stock: true, Concurrency: 2},
	} {
		t.Run(name, func(t *testing.T) {
			trial := s.open(t, contender{prepare: createEffects}, thousandKeys)
			trial.timeConsumer(settings, 100)
			require.Equal(t, 100, trial.ledger.verdict().Delivered)
		})
	}
}

func TestAVerdictSoFarExcusesOnlyTheEndOfAKey(t *testing.T) {
	judge := func(order ...int) history.Verdict {
		l := newLedger(standard)
		events := []outbox.Event{l.next(7), l.next(7), l.next(7), l.next(8)}
		for _, i := range order {
			msg := withFewHeaders(events[i])
			l.delivered(0, msg.UUID, msg.Metadata.Get, msg.Payload)
		}
		return l.verdictSoFar()
	}
	require.NoError(t, judge(0, 1).Err())
	require.Equal(t, 1, judge(0, 2).Lost)
	require.Equal(t, 1, judge(1, 0).Reordered)
}
