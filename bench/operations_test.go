package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

const million = 1_000_000

// beside returns a trial with topics and a ledger of its own, on the same outbox.
func (t *trial) beside(load workload) *trial {
	other := &trial{stage: t.stage, contender: t.contender, tb: t.tb, db: t.db, ledger: newLedger(load)}
	other.topics = t.broker.open(t.tb, other.ledger)
	return other
}

// BenchmarkPriority times a weighted payment that is last in the table, behind a million orders,
// from the relay's launch to a consumer. Then it times ten that are enqueued during the catch-up.
func BenchmarkPriority(b *testing.B) {
	onEach(b, threeBrokers, func(b *testing.B, s stage) {
		s.try(b, ours, standard, func(orders *trial) {
			payments := orders.beside(standard)
			payments.startConsumer()
			write := payments.writers(traffic{writers: 1, eventsEach: 1})
			pay := func(then func()) float64 {
				return payments.delaysDuring(func() { write(1); then() }, anyKey).p50()
			}
			orders.contender.job.Flags = []string{"--weight", payments.ledger.topicNames[0] + "=10"}
			for range *rounds {
				orders.fill(million - orders.db.Count("outbox_events"))
				orders.settle()
				orders.record("from-launch-ms", pay(orders.startRelay))
				var slowest float64
				for range 10 {
					slowest = max(slowest, pay(func() {}))
				}
				orders.record("slowest-of-10-ms", slowest)
				orders.stopRelays()
				require.Greater(orders.tb, orders.db.Count("outbox_events"), million/2)
			}
			payments.judge()
			orders.startRelay()
		})
	})
}

// BenchmarkPrune compares pruning with the drain that filled the history.
func BenchmarkPrune(b *testing.B) {
	s := newStage(b, redisInMemory)
	for range *rounds {
		s.try(b, ours, standard, func(t *trial) {
			drain := t.drain(backlog)
			began := time.Now()
			result, err := t.db.Store.Prune(t.tb.Context(), store.PruneOptions{OlderThan: time.Microsecond})
			require.NoError(t.tb, err)
			require.EqualValues(t.tb, backlog, result.Pruned)
			t.record("times-the-drain", t.record("pruned/s", backlog/time.Since(began).Seconds())/drain.perSecond)
		})
	}
}

// BenchmarkStatus compares Status with a plain count by topic, on ten million pending events.
func BenchmarkStatus(b *testing.B) {
	t := newStage(b, redisInMemory).open(b, oursPolling.named(ours.name), standard)
	for range 10 {
		t.db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload, checked_size)
		           SELECT 'topic' || n % 10, n % 10000, 'e', to_json(repeat('x', 254)), 260 FROM generate_series(1, $1::integer) n`, million)
	}
	t.db.Exec("CHECKPOINT")
	for range *rounds {
		began := time.Now()
		status, err := t.db.Store.Status(b.Context())
		took := t.record("status-ms", milliseconds(time.Since(began)))
		require.NoError(b, err)
		require.Len(b, status.Topics, 10)
		require.InEpsilon(b, million, status.Topics[0].Pending, 0.1)

		began = time.Now()
		t.db.Exec("SELECT topic, count(*), min(created_at) FROM outbox_events GROUP BY 1")
		t.record("times-faster-than-counting", milliseconds(time.Since(began))/took)
	}
}

// BenchmarkHugeTransaction has a relay that reads the WAL take one transaction of a million events.
func BenchmarkHugeTransaction(b *testing.B) {
	s := newStage(b, redisInMemory)
	patient := oursOnWAL
	patient.job.Flags = []string{"--source", "wal", "--max-slot-lag-bytes", "8GiB"}
	for range *rounds {
		s.try(b, patient, standard, func(t *trial) {
			t.startRelay()
			t.db.WaitForCount(1, "outbox_relays WHERE streaming")
			reader, tx := testenv.Value[int](t.db, "SELECT active_pid FROM pg_replication_slots"), t.db.Begin()
			for range million / 1000 {
				require.NoError(t.tb, t.copyIn(tx, t.ledger.nextOfAnyKeys(1000)))
			}
			require.NoError(t.tb, tx.Commit(t.tb.Context()))
			committed := testenv.Value[string](t.db, "SELECT pg_current_wal_lsn()::text")
			t.awaitStored()
			t.db.WaitForCount(1, "pg_replication_slots WHERE active_pid = $1 AND confirmed_flush_lsn >= $2::text::pg_lsn", reader, committed)
			t.record("resident-MB", float64(t.stopRelays().PeakResidentBytes)/1e6)
		})
	}
}
