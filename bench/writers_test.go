package bench

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkWriters has 32 writers commit a row and an event each, with no relay running. The
// contenders take short turns, so that a slow spell of the machine falls on all.
func BenchmarkWriters(b *testing.B) {
	const turns, perTurn = 20, 600
	s := newStage(b, redisInMemory)
	contenders := []contender{textbook, ours, oursPolling}
	inRounds(b, func(b *testing.B) {
		trials, writes := make([]*trial, len(contenders)), make([]func(int) float64, len(contenders))
		seconds, walBytes := make([]float64, len(contenders)), make([]float64, len(contenders))
		for i, c := range contenders {
			trials[i] = s.open(b, c, standard)
			writes[i] = trials[i].writers(traffic{writers: 32, eventsEach: 1})
			writes[i](1000) // Connections and plans.
		}
		for range turns {
			for i, t := range trials {
				before := t.walPosition()
				seconds[i] += perTurn / writes[i](perTurn)
				walBytes[i] += t.walPosition() - before
			}
		}
		for i, t := range trials {
			t.record("commits/s", turns*perTurn/seconds[i])
			t.record("WAL-B/commit", walBytes[i]/(turns*perTurn))
			t.startRelay()
			t.judge()
		}
	})
	for _, c := range contenders[1:] {
		s.compare("commits/s", c.name, textbook.name)
	}
}

// BenchmarkEndToEnd has writers, a relay and a consumer all run flat out, and is timed to the last delivery.
func BenchmarkEndToEnd(b *testing.B) {
	s := newStage(b, redisInMemory)
	for range *rounds {
		for _, c := range []contender{ours, oursOnWAL} {
			s.try(b, c, standard, func(t *trial) {
				t.goLive(thousandASecond, 100)
				for eventsEach, transactions := range map[int]int{1: 10_000, 100: 600} {
					began := time.Now()
					t.writers(traffic{writers: 8, eventsEach: eventsEach})(transactions)
					t.awaitConsumed()
					t.record(fmt.Sprint("events/s-by-", eventsEach), float64(eventsEach*transactions)/time.Since(began).Seconds())
				}
			})
		}
	}
}
