package bench

import (
	"testing"
	"time"
)

// BenchmarkLatency times events from the sending of COMMIT to a consumer, at a thousand a second.
func BenchmarkLatency(b *testing.B) {
	others := map[string][]contender{
		"Latency/redis": {oursPolling, oursOnWAL, watermillOffsets, watermillQueue, textbook},
		"Latency/kafka": {oursOnWAL, debeziumPeer, oursThroughDebezium},
	}
	onEach(b, threeBrokers, func(b *testing.B, s stage) {
		var turns []func()
		for _, c := range append([]contender{ours}, others[s.name]...) {
			if c.connect != nil {
				turns = append(turns, s.keepWarm(b, c))
				continue
			}
			turns = append(turns, func() {
				s.try(b, c, standard, func(t *trial) { t.latency(t.goLive(thousandASecond, 2000), anyKey) })
			})
		}
		for range *rounds {
			for _, turn := range turns {
				turn()
			}
		}
		for _, c := range others[s.name] {
			s.compare("p50-ms", ours.name, c.name)
		}
	})
}

// keepWarm runs Debezium until its code and Kafka's are compiled, and stops it between its turns.
func (s stage) keepWarm(b *testing.B, c contender) (turn func()) {
	t, turns := s.open(b, c, standard), 0
	write := t.goLive(thousandASecond, 30_000)
	t.debezium.Freeze()
	return func() {
		t.debezium.Resume()
		defer t.debezium.Freeze()
		write(2000)
		t.awaitConsumed()
		t.latency(write, anyKey)
		if turns++; turns == *rounds {
			t.judge()
		}
	}
}

// BenchmarkQuiet times the first event after a minute with none. Each round has an outbox and a
// relay of its own, and all wait out the same minute.
func BenchmarkQuiet(b *testing.B) {
	s := newStage(b, redisInMemory)
	var trials []*trial
	for _, c := range []contender{ours, oursOnWAL, oursPolling} {
		for range *rounds {
			trials = append(trials, s.open(b, c, standard))
		}
	}
	writes, busy := make([]func(int) float64, len(trials)), make([]time.Duration, len(trials))
	for i, t := range trials {
		writes[i] = t.goLive(traffic{writers: 1, eventsEach: 1}, 100)
	}
	for i, t := range trials {
		busy[i] = t.relayCPU()
	}
	databaseBusy := trials[0].databaseCPU()
	time.Sleep(time.Minute)
	taken.add(label{s.name, "each relay", "database-%-of-a-core"}, 100*(trials[0].databaseCPU()-databaseBusy).Minutes()/float64(len(trials)))
	for i, t := range trials {
		t.record("relay-%-of-a-core", 100*(t.relayCPU()-busy[i]).Minutes())
	}
	for i, t := range trials {
		t.record("first-ms", t.delaysDuring(func() { writes[i](1) }, anyKey).p50())
	}
	for _, t := range trials {
		t.judge()
	}
}

// BenchmarkHotKey puts half of a thousand events a second on one key, and times the others.
// Then it times a backlog of that key alone.
func BenchmarkHotKey(b *testing.B) {
	half, alone := standard, standard
	half.hotShare, alone.hotShare = 0.5, 1
	others := func(key int) bool { return key != hotKey }
	// Redis and Kafka take a key's events in batches, and RabbitMQ one at a time.
	onEach(b, []brokerKind{redisInMemory, rabbitQuorum}, func(b *testing.B, s stage) {
		for range *rounds {
			s.try(b, ours.named("even"), standard, func(t *trial) { t.latency(t.goLive(thousandASecond, 2000), others) })
			s.try(b, ours.named("half-on-one"), half, func(t *trial) { t.latency(t.goLive(thousandASecond, 2000), others) })
			s.try(b, ours.named("all-on-one"), alone, func(t *trial) {
				count := backlog / 2
				if _, onRabbit := s.broker.(rabbitBroker); onRabbit {
					count = 3000 // One at a time.
				}
				t.record("events/s", t.drain(count).perSecond)
			})
		}
		s.compare("p99-ms", "half-on-one", "even")
	})
}
