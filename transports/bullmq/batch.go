package bullmq

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/bullqueue"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

//go:embed add.lua
var addScript string

// scriptKeys are the keys of a queue that addScript takes, in its order.
var scriptKeys = []string{"meta", "wait", "prioritized", "pc", "marker", "events"}

// batch is one call of PublishBatch. A message's position is its index in messages.
type batch struct {
	*Publisher
	messages  []transports.Message
	collector *outcomes.Collector
}

// PublishBatch implements [transports.Transport], with a run of one script for each queue, and one round trip to each
// server. If a script fails, all of its messages do. Those that it had added are passed over when they are sent again.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		isConnected := false
		err := p.deployment.Use(ctx, func(client redis.UniversalClient) error {
			isConnected = true
			return batch{p, messages, collector}.send(ctx, client)
		})
		if !isConnected {
			for position := range messages {
				collector.Set(unavailable(err), position)
			}
		}
	})
}

// queuePart is the positions of a batch's messages for one queue.
type queuePart struct {
	queue     string
	positions []int
}

// send sets every outcome. It returns the failures of servers, so that [redisconn.Deployment.Use] can look for a new primary.
func (b batch) send(ctx context.Context, client redis.UniversalClient) error {
	byQueue := map[string][]int{}
	for position, m := range b.messages {
		byQueue[m.Topic] = append(byQueue[m.Topic], position)
	}
	var failures []error
	byServer := map[*redis.Client][]queuePart{}
	for queue, positions := range byQueue {
		if err := checkQueueName(queue); err != nil {
			b.collector.Set(fmt.Errorf("%w: %w", transports.ErrTopicRefused, err), positions...)
		} else if server, err := b.serverOf(ctx, client, queue); err != nil {
			b.collector.Set(unavailable(err), positions...)
			failures = append(failures, err)
		} else {
			byServer[server] = append(byServer[server], queuePart{queue, positions})
		}
	}
	servers := slices.Collect(maps.Keys(byServer))
	results := make([]error, len(servers))
	var sending sync.WaitGroup
	for i, server := range servers {
		sending.Go(func() { results[i] = b.sendTo(ctx, server, byServer[server]) })
	}
	sending.Wait()
	return errors.Join(slices.Concat(failures, results)...)
}

// serverOf returns the client of the primary that has a queue. WAIT must go to the server that took the writes, which a
// Cluster's own client would not see to.
func (p *Publisher) serverOf(ctx context.Context, client redis.UniversalClient, queue string) (*redis.Client, error) {
	if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
		return cluster.MasterForKey(ctx, p.url.Key(queue, "meta"))
	}
	return client.(*redis.Client), nil // A deployment that was opened by URL has no other kind.
}

// sendTo adds the jobs of some queues on one server, and sets their outcomes. It returns a failure of the server itself.
func (b batch) sendTo(ctx context.Context, server *redis.Client, parts []queuePart) (failure error) {
	checkSize, timeLeft := redisconn.NewSizeCheck(ctx, server), redisconn.TimeLeft(ctx)
	pipeline := server.WithTimeout(timeLeft).Pipeline()
	scripts := make([]*redis.Cmd, len(parts))
	for i := range parts {
		scripts[i] = b.queueScript(ctx, pipeline, &parts[i], checkSize)
	}
	waitOutcome := b.url.Redis.QueueWait(ctx, pipeline, timeLeft/2)
	_, _ = pipeline.Exec(ctx) // Each command has its own error.
	notDurable := waitOutcome()
	for i, part := range parts {
		isPaused, err := scripts[i].Bool()
		if err == nil && isPaused {
			err = errPaused
		}
		outcome := classify(cmp.Or(err, notDurable))
		b.collector.Set(outcome, part.positions...)
		if errors.Is(outcome, transports.ErrUnavailable) {
			failure = outcome
		}
	}
	return failure
}

// queueScript adds a queue's script to the pipeline. It rejects a message that cannot be a job, reports the later ones
// of its key as not sent, and takes all those out of the part.
func (b batch) queueScript(ctx context.Context, pipeline redis.Pipeliner, part *queuePart, checkSize func(int) error) *redis.Cmd {
	keys := make([]string, len(scriptKeys))
	for i, name := range scriptKeys {
		keys[i] = b.url.Key(part.queue, name)
	}
	arguments := []any{b.url.Key(part.queue, ""), time.Now().UnixMilli(), b.url.Options.Priority}
	rejectedKeys := map[string]bool{}
	var sent []int
	for _, position := range part.positions {
		m := b.messages[position]
		if rejectedKeys[m.Key] {
			b.collector.Set(transports.ErrNotSent, position)
			continue
		}
		job, err := bullqueue.NewJob(m, b.url.Options)
		if err = cmp.Or(err, checkSize(len(job.Data))); err != nil {
			rejectedKeys[m.Key] = true
			b.collector.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), position)
			continue
		}
		arguments = append(arguments, job.ID, job.Name, job.Data, job.Options)
		sent = append(sent, position)
	}
	part.positions = sent
	return pipeline.Eval(ctx, addScript, keys, arguments...)
}
