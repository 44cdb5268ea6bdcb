package bench

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

// backlog takes a fast contender some seconds.
const backlog = 200_000

// brokerAlone is a pipelined client that sends our messages, encoded beforehand.
var brokerAlone = contender{name: "broker-alone"}

// BenchmarkDrain has each contender empty a backlog, in turn. The slow ones get a short one,
// on which they are no slower.
func BenchmarkDrain(b *testing.B) {
	onEach(b, []brokerKind{redisInMemory, redisSynced, rabbitQuorum, kafkaAllAcks}, func(b *testing.B, s stage) {
		slowPeers := []contender{watermillOffsets, watermillQueue, textbook}
		_, onKafka := s.broker.(kafkaBroker)
		long, short := backlog, 10_000
		if _, onRabbit := s.broker.(rabbitBroker); onRabbit {
			long, short = backlog/2, 2000
		}
		s.warmUp(b)
		for range *rounds {
			s.try(b, brokerAlone, standard, func(t *trial) { t.record("events/s", t.sendDirectly(long)) })
			s.try(b, ours, standard, func(t *trial) { t.recordCosts(t.drain(long), long) })
			s.try(b, oursWithoutHistory, standard, func(t *trial) { t.recordCosts(t.drain(long), long) })
			for _, peer := range slowPeers {
				s.try(b, peer, standard, func(t *trial) { t.record("events/s", t.drain(short).perSecond) })
			}
		}
		if onKafka {
			s.try(b, debeziumPeer, standard, drainWithDebezium)
		}
		for _, peer := range append(slowPeers, debeziumPeer, brokerAlone) {
			s.compare("events/s", ours.name, peer.name)
			s.compare("events/s", oursWithoutHistory.name, peer.name)
		}
	})
}

// warmUp has PostgreSQL create WAL files to reuse. It also gets Kafka's code compiled, for
// large requests and for small ones.
func (s stage) warmUp(b *testing.B) {
	s.try(b, ours.named("warm-up"), standard, func(t *trial) { t.drain(backlog) })
	if _, onKafka := s.broker.(kafkaBroker); onKafka {
		s.try(b, textbook.named("warm-up"), standard, func(t *trial) { t.drain(10_000) })
	}
}

func (t *trial) recordCosts(d drained, count int) {
	t.record("events/s", d.perSecond)
	t.record("allocations/event", float64(d.relay.Allocations)/float64(count))
	t.record("allocated-B/event", float64(d.relay.AllocatedBytes)/float64(count))
	t.record("WAL-B/event", d.walBytes)
	t.record("relay-µs/event", float64(d.relay.CPU.Microseconds())/float64(count))
	t.record("database-µs/event", d.databaseMicroseconds)
}

func (t *trial) sendDirectly(count int) (perSecond float64) {
	messages := make([]transports.Message, count)
	for i := range messages {
		e := t.ledger.next(t.ledger.pickKey())
		var err error
		messages[i], err = wire.Message(&driver.Record{
			Ref: driver.Ref{Sequence: int64(numberOf(e.ID) + 1), ID: e.ID}, Key: driver.Key{Topic: e.AggregateType, AggregateID: e.AggregateID},
			AggregateType: e.AggregateType, Type: e.Type, SchemaVersion: 1, CreatedAt: time.Now(), ContentType: outbox.ContentTypeJSON, Payload: e.Payload,
		}, "")
		require.NoError(t.tb, err)
	}
	send := t.topics.pipeline(messages)
	runtime.GC()
	began := time.Now()
	send()
	return float64(count) / time.Since(began).Seconds()
}

// drainWithDebezium keeps one process warm, and stops it while each backlog is written.
func drainWithDebezium(t *trial) {
	const warmUpRounds = 3
	t.startRelay()
	t.fill(1)
	t.awaitStored()
	for round := range warmUpRounds + *rounds {
		t.debezium.Freeze()
		t.fill(backlog)
		t.settle()
		t.debezium.Resume()
		if first := t.awaitStored(); round >= warmUpRounds {
			t.record("events/s", first.perSecond())
		}
	}
}
