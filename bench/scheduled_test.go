package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
)

// BenchmarkScheduled has a million events scheduled for tomorrow throughout. It times a thousand scheduled events a second
// from when each is due to a consumer, beside unscheduled ones from their commit. Then it times unscheduled events while
// 100,000 come due at one instant.
func BenchmarkScheduled(b *testing.B) {
	s := newStage(b, redisInMemory)
	s.try(b, ours, standard, func(live *trial) {
		live.db.Exec(`INSERT INTO outbox_scheduled (name, deliver_at, aggregate_id, event_type, payload)
		              SELECT 'later:' || n, now() + interval '1 day' + n * interval '10 ms', n % 10000, 'e', to_json(repeat('x', 254))
		              FROM generate_series(1, $1::integer) n`, million)
		live.db.Exec("VACUUM ANALYZE outbox_scheduled") // Or autovacuum's first pass over them would fall into a round.
		live.db.Exec("CHECKPOINT")
		write, scheduled := live.goLive(thousandASecond, 1000), live.beside(standard)
		scheduled.startConsumer()
		for range *rounds {
			unscheduled := live.record("unscheduled-p99-ms", live.delaysDuring(func() { write(5000) }, anyKey).p99())
			lateness := scheduled.delaysDuring(func() { scheduled.schedule(5000, 2*time.Second, time.Millisecond) }, anyKey)
			live.record("lateness-p50-ms", lateness.p50())
			live.record("lateness/unscheduled", live.record("lateness-p99-ms", lateness.p99())/unscheduled)

			const burst = 100_000
			var meanwhile delays
			ofBurst := scheduled.delaysDuring(func() {
				time.Sleep(time.Until(scheduled.schedule(burst, 15*time.Second, 0)) - time.Second)
				meanwhile = live.delaysDuring(func() {
					for written, delivered := 1, 0; delivered < written; written, delivered = scheduled.ledger.counts() {
						write(500)
					}
				}, anyKey)
			}, anyKey)
			live.record("burst-events/s", burst*1000/slices.Max(ofBurst))
			live.record("slowest-beside-burst-ms", slices.Max(meanwhile))
		}
		scheduled.judge()
		require.Equal(live.tb, million, live.db.Count("outbox_scheduled"))
	})
}

// schedule enqueues events that come due one after another, and returns when the first does. Their delays count from then.
func (t *trial) schedule(count int, firstIn, spacing time.Duration) (first time.Time) {
	first = time.Now().Add(firstIn)
	events := t.ledger.nextOfAnyKeys(count)
	for i := range events {
		events[i].Schedule = outbox.Schedule{At: first.Add(time.Duration(i) * spacing)}
	}
	t.ledger.dueOnSchedule(events)
	for some := range slices.Chunk(events, 1000) {
		t.db.Commit(some...)
	}
	require.Positive(t.tb, time.Until(first), "writing them took too long")
	return first
}
