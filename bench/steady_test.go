package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/outbox/outbox/internal/testing/testenv"
)

// BenchmarkSteady offers 5,000 events a second, five to a transaction, and takes figures each
// minute. History is kept for a sixth of the run, so that pruning has its part.
func BenchmarkSteady(b *testing.B) {
	const parts = 3
	flow := traffic{writers: 8, eventsEach: 5, perSecond: 1000}
	pruning := ours
	pruning.job.Flags = []string{"--retention", (*steady / 6).String()}
	newStage(b, redisInMemory).try(b, pruning, standard, func(t *trial) {
		// Growing the ledger would stall the writers.
		events := (int(steady.Seconds()) + 2) * flow.perSecond * flow.eventsEach
		t.ledger.writes, t.ledger.deliveries = make([]write, 0, events), make([]delivery, 0, events)
		write, minutes := t.goLive(flow, 1000), int(steady.Minutes())
		megabytes := func(table string) float64 {
			return testenv.Value[float64](t.db, "SELECT pg_total_relation_size($1::text::regclass) / 1e6", table)
		}
		for minute := range minutes {
			t.contender.name = fmt.Sprintf("part %d of %d", 1+minute*parts/minutes, parts)
			d := t.delaysDuring(func() {
				t.record("events/s", float64(flow.eventsEach)*write(flow.perSecond*int(time.Minute.Seconds())))
			}, anyKey)
			t.record("p50-ms", d.p50())
			t.record("p99-ms", d.p99())
			t.record("events-table-MB", megabytes("outbox_events"))
			t.record("history-table-MB", megabytes("outbox_history"))
		}
		t.record("resident-MB", float64(t.stopRelays().PeakResidentBytes)/1e6)
	})
}
