package bench

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

func (t *trial) recordRateAndMemory(d drained) {
	t.record("events/s", d.perSecond)
	t.record("resident-MB", float64(d.relay.PeakResidentBytes)/1e6)
}

// BenchmarkBacklog drains backlogs of very different lengths.
func BenchmarkBacklog(b *testing.B) {
	s := newStage(b, redisInMemory)
	s.warmUp(b)
	for range *rounds {
		for _, count := range []int{500_000, 5_000_000} {
			s.try(b, ours.named(fmt.Sprint(count)), standard, func(t *trial) { t.recordRateAndMemory(t.drain(count)) })
		}
	}
	s.compare("events/s", "5000000", "500000")
	s.compare("resident-MB", "5000000", "500000")
}

// BenchmarkStaleStatistics drains backlogs that the planner believes to be empty.
func BenchmarkStaleStatistics(b *testing.B) {
	s := newStage(b, redisInMemory)
	s.warmUp(b)
	for range *rounds {
		s.try(b, ours.named("fresh"), standard, func(t *trial) { t.record("events/s", t.drain(backlog).perSecond) })
		for _, count := range []int{backlog / 10, backlog} {
			s.try(b, ours.named(fmt.Sprint("stale-", count)), standard, func(t *trial) {
				t.db.Exec("ALTER TABLE outbox_events SET (autovacuum_enabled = false)")
				t.drain(1000)
				t.db.Exec("VACUUM ANALYZE outbox_events")
				t.fill(count)
				t.db.Exec("CHECKPOINT")
				t.record("events/s", t.empty(count, 1).perSecond)
			})
		}
	}
	s.compare("events/s", "stale-200000", "stale-20000")
	s.compare("events/s", "stale-200000", "fresh")
}

// BenchmarkSnapshot passes a million events through each of two outboxes, of which one has a
// snapshot open throughout. They take turns to catch up with a tenth, and then at a thousand a second.
func BenchmarkSnapshot(b *testing.B) {
	const parts, perPart = 10, 100_000
	s := newStage(b, redisInMemory)
	s.warmUp(b)
	inRounds(b, func(b *testing.B) {
		trials := []*trial{s.open(b, ours.named("none"), standard), s.open(b, ours.named("held"), standard)}
		requireHeld := trials[1].holdSnapshot()
		seconds := make([]float64, len(trials))
		for _, t := range trials {
			t.startRelay()
			t.db.WaitForCount(driver.ShardCount, "outbox_leases")
		}
		for range parts {
			for i, t := range trials {
				require.NoError(b, t.relays[0].process.Signal(syscall.SIGSTOP))
				t.fill(perPart)
				began := time.Now()
				require.NoError(b, t.relays[0].process.Signal(syscall.SIGCONT))
				t.awaitStored()
				seconds[i] += time.Since(began).Seconds()
			}
		}
		for i, t := range trials {
			t.record("events/s", parts*perPart/seconds[i])
			t.startConsumer()
			t.awaitConsumed()
		}
		for _, t := range trials {
			write := t.writers(thousandASecond)
			write(2000)
			t.awaitConsumed()
			t.latency(write, anyKey)
		}
		requireHeld()
		for _, t := range trials {
			t.judge()
		}
	})
	s.compare("events/s", "held", "none")
	s.compare("p99-ms", "held", "none")
}

func (t *trial) holdSnapshot() (requireHeld func()) {
	ctx := context.WithoutCancel(t.tb.Context())
	tx, err := t.db.Pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	require.NoError(t.tb, err)
	t.tb.Cleanup(func() { require.NoError(t.tb, tx.Rollback(ctx)) })
	requireHeld = func() {
		var seesHistory bool
		require.NoError(t.tb, tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM outbox_history)").Scan(&seesHistory))
		require.False(t.tb, seesHistory)
	}
	requireHeld()
	return requireHeld
}

// BenchmarkSpread drains a backlog over a thousand topics, and one beside ten thousand held keys.
func BenchmarkSpread(b *testing.B) {
	spread := standard
	spread.topics = 1000
	onEach(b, []brokerKind{redisInMemory, kafkaAllAcks}, func(b *testing.B, s stage) {
		s.warmUp(b)
		for range *rounds {
			s.try(b, ours, standard, func(t *trial) { t.record("events/s", t.drain(backlog).perSecond) })
			s.try(b, ours.named("1000-topics"), spread, func(t *trial) {
				t.drain(backlog / 10) // A topic's first write creates its files.
				t.record("events/s", t.drain(backlog).perSecond)
			})
			s.try(b, brokerAlone, standard, func(t *trial) { t.record("events/s", t.sendDirectly(backlog)) })
			s.try(b, brokerAlone.named("broker-alone-1000-topics"), spread, func(t *trial) {
				t.sendDirectly(backlog / 10)
				t.record("events/s", t.sendDirectly(backlog))
			})
			s.try(b, ours.named("10000-held"), standard, func(t *trial) {
				const held, behindEach = 10_000, 2
				t.db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload, dead_at)
					SELECT $1, 'held-' || n % $2, 'e', to_json(repeat('x', 254)), CASE WHEN n < $2 THEN now() END FROM generate_series(0, $3::integer) n`,
					t.ledger.topicNames[0], held, held*(1+behindEach)-1)
				t.db.Exec(`INSERT INTO outbox_holds SELECT aggregate_id, topic, sequence, 'infinity' FROM outbox_events WHERE dead_at IS NOT NULL`)
				t.record("events/s", t.drain(backlog).perSecond)
				require.Equal(t.tb, held*(1+behindEach), t.db.Count("outbox_events"))
			})
		}
		s.compare("events/s", "1000-topics", ours.name)
		s.compare("events/s", "10000-held", ours.name)
		s.compare("events/s", "broker-alone-1000-topics", brokerAlone.name)
	})
}

// BenchmarkPayloads drains backlogs of larger events, up to the largest that is legal. Those
// of 10 MB are about the largest of which the relay sends two at once.
func BenchmarkPayloads(b *testing.B) {
	sizes := []struct {
		name         string
		bytes, count int
	}{{"1KB", 1 << 10, 100_000}, {"64KB", 64 << 10, 4000}, {"1MB", 1_000_000, 256}, {"10MB", 10_000_000, 24}, {"16MiB", outbox.MaxPayloadBytes, 20}}
	onEach(b, threeBrokers, func(b *testing.B, s stage) {
		for range *rounds {
			for _, size := range sizes {
				load := standard
				load.payloadBytes = size.bytes
				s.try(b, ours.named(size.name), load, func(t *trial) { t.recordRateAndMemory(t.drain(size.count)) })
			}
			largest := standard
			largest.payloadBytes = outbox.MaxPayloadBytes
			s.try(b, oursOnWAL.named("16MiB-wal"), largest, func(t *trial) {
				t.startRelay()
				t.db.WaitForCount(1, "outbox_relays WHERE streaming")
				t.fill(10)
				t.awaitStored()
				t.record("resident-MB", float64(t.stopRelays().PeakResidentBytes)/1e6)
			})
		}
	})
}

// BenchmarkRelays starts several relays at once on one backlog.
func BenchmarkRelays(b *testing.B) {
	const count = 2 * backlog
	s := newStage(b, redisInMemory)
	s.warmUp(b)
	for range *rounds {
		for relays := 1; relays <= 4; relays++ {
			s.try(b, ours.named(fmt.Sprint(relays)), standard, func(t *trial) {
				t.fill(count)
				t.settle()
				t.record("events/s", t.empty(count, relays).perSecond)
			})
		}
	}
}
