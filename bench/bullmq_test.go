package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/transports"
)

// BenchmarkBullMQ drains a backlog into a queue, beside BullMQ's own client adding the same jobs from memory.
func BenchmarkBullMQ(b *testing.B) {
	s := newStage(b, brokerKind{"bullmq", func(tb testing.TB) broker {
		return bullBroker{startRedis(tb, "appendonly no").(redisBroker)}
	}})
	const count = backlog / 2
	addBulk := brokerAlone.named("addBulk")
	s.try(b, ours.named("warm-up"), standard, func(t *trial) { t.drain(count) })
	for range *rounds {
		s.try(b, addBulk, standard, func(t *trial) { t.record("events/s", t.sendDirectly(count)) })
		s.try(b, ours, standard, func(t *trial) { t.recordCosts(t.drain(count), count) })
	}
	s.compare("events/s", ours.name, addBulk.name)
}

type bullBroker struct{ redis redisBroker }

func (b bullBroker) URL() string { return strings.Replace(b.redis.URL(), "redis", "bullmq", 1) }

// bullQueue is a ledger's only topic.
type bullQueue struct {
	*ledger
	tb     testing.TB
	broker bullBroker
	client *redis.Client
}

func (b bullBroker) open(tb testing.TB, l *ledger) topics {
	client := b.redis.Client()
	tb.Cleanup(func() {
		require.NoError(tb, errors.Join(client.FlushAllAsync(context.Background()).Err(), client.Close()))
	})
	return bullQueue{l, tb, b, client}
}

func (q bullQueue) stored() int {
	count, err := q.client.LLen(q.tb.Context(), "bull:"+q.topicNames[0]+":wait").Result()
	require.NoError(q.tb, err)
	return int(count)
}

func (q bullQueue) consume(ctx context.Context) error {
	broker, err := target.FromURL(q.broker.URL())
	if err != nil {
		return err
	}
	reader, err := broker.OpenSubscriber(new(net.Dialer).DialContext, q.topicNames[0])
	if err != nil {
		return err
	}
	defer reader.Close()
	messages, err := reader.Subscribe(ctx, q.topicNames[0])
	if err != nil {
		return err
	}
	for msg := range messages {
		q.delivered(0, msg.UUID, msg.Metadata.Get, msg.Payload)
		msg.Ack()
	}
	return nil
}

type bulkJob struct {
	Name string          `json:"name"`
	Data json.RawMessage `json:"data"`
	Opts bulkOptions     `json:"opts"`
}

type bulkOptions struct {
	JobID   string            `json:"jobId"`
	Headers map[string]string `json:"headers"`
}

// pipeline has two connections, so that Node.js prepares one's jobs while the server works for the other.
func (q bullQueue) pipeline(messages []transports.Message) func() {
	var halves [2][]bulkJob
	for _, m := range messages {
		half := m.Key[len(m.Key)-1] % 2
		job := bulkJob{eventType, json.RawMessage(m.Message.Payload), bulkOptions{m.Message.UUID, m.Message.Metadata}}
		halves[half] = append(halves[half], job)
	}
	file := filepath.Join(q.tb.TempDir(), "jobs.json")
	text, textErr := json.Marshal(halves)
	node, nodeErr := servers.Node()
	command := exec.CommandContext(q.tb.Context(), node, "testdata/add-bulk.mjs", q.broker.redis.URL(), q.topicNames[0], file)
	command.Stderr = os.Stderr
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	require.NoError(q.tb, errors.Join(textErr, nodeErr, inputErr, outputErr, os.WriteFile(file, text, 0o600)))
	require.NoError(q.tb, command.Start())
	q.tb.Cleanup(func() { _ = command.Wait() }) // It has said that it is done.
	lines := bufio.NewScanner(output)
	require.True(q.tb, lines.Scan())
	return func() {
		_, err := fmt.Fprintln(input)
		require.NoError(q.tb, err)
		require.True(q.tb, lines.Scan())
	}
}
