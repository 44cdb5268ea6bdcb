package redisstreams

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// batch is one call of PublishBatch.
type batch struct {
	*Publisher
	messages  []transports.Message
	collector *outcomes.Collector
	// redirected is set while messages are on their second way, after a Cluster has moved their slot.
	redirected bool
}

// PublishBatch implements [transports.Transport], as one MULTI in one round trip. On a Cluster
// each stream has a MULTI of its own, and each primary a round trip, all at the same time. The
// topics of a primary that fails while another works get [transports.ErrTopicRefused].
//
// What is stored of a stream is a prefix. An error while queueing, such as a full or
// read-only server, discards the whole transaction. At EXEC nothing else runs, and
// with ids left to the server an XADD can fail only for its stream's type or last
// id, which fail every later one too. A plain pipeline could leave a hole.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		connected := false
		err := p.deployment.Use(ctx, func(client redis.UniversalClient) error {
			connected = true
			return batch{Publisher: p, messages: messages, collector: collector}.send(ctx, client)
		})
		if !connected {
			collector.Set(p.unavailable(err), everyPosition(messages)...)
		}
	})
}

func everyPosition(messages []transports.Message) []int {
	positions := make([]int, len(messages))
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// send sets every outcome. It returns an error if the whole deployment failed.
func (b batch) send(ctx context.Context, client redis.UniversalClient) error {
	if len(b.messages) == 0 {
		return nil
	}
	if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
		return b.sendToCluster(ctx, cluster, everyPosition(b.messages))
	}
	return b.sendTo(ctx, primary{client: client}, everyPosition(b.messages))
}

// sendTo sends the messages at these positions to their primary. It returns an error if the primary itself failed.
func (b batch) sendTo(ctx context.Context, server primary, positions []int) error {
	failed, failure := positions, b.admit(ctx, server, b.messages[positions[0]].Topic)
	if failure == nil || topicRefusal(failure) != nil { // One stream's trouble must not keep out the others.
		failed, failure = b.store(ctx, server, positions)
	}
	switch {
	case failure == nil:
	case server.cluster == nil:
		b.collector.Set(b.unavailable(failure), failed...)
	default:
		b.collector.Set(b.blame(ctx, server.cluster, fmt.Errorf("the primary %s: %w", server.address(), failure)), failed...)
	}
	return failure
}

// store sets the outcomes that belong to a message or its topic, and returns the positions that failed with the primary.
func (b batch) store(ctx context.Context, server primary, positions []int) (failed []int, failure error) {
	transactions := b.prepare(ctx, server, positions)
	if len(transactions) == 0 {
		return nil, nil
	}
	server.execute(ctx, b.config, transactions)
	if server.cluster != nil {
		transactions = b.followRedirects(ctx, server.cluster, transactions)
	}
	for _, tx := range transactions {
		oneForbidden := tx.firstError(isKeyForbidden) != nil
		for i, command := range tx.commands {
			position := tx.positions[i]
			switch err := command.Err(); {
			case err == nil && command.Val() != "":
				b.collector.Set(nil, position)
			case topicRefusal(err) != nil:
				b.collector.Set(topicRefusal(err), position)
			case redis.IsExecAbortError(err) && oneForbidden:
				b.collector.Set(fmt.Errorf("%w: %w", transports.ErrNotSent, err), position)
			default:
				failed, failure = append(failed, position), moreTelling(failure, err)
			}
		}
	}
	if failure != nil {
		b.health.of(server).record(failure, b.messages[failed[0]].Topic)
	}
	return failed, failure
}

// moreTelling prefers the error that made the server discard a transaction to the EXECABORT of its other commands.
func moreTelling(known, next error) error {
	switch {
	case known != nil && !redis.IsExecAbortError(known):
		return known
	case next == nil:
		return errors.New("XADD returned no id")
	}
	return next
}

// prepare encodes messages, and sets the outcomes of those that cannot be sent.
func (b batch) prepare(ctx context.Context, server primary, positions []int) (transactions []*transaction) {
	byTopic := server.cluster != nil || isOpaque(server.client) // A transaction cannot span slots or servers.
	open := map[string]*transaction{}
	rejected := map[[2]string]bool{}
	bulkLimit := sync.OnceValue(func() int { return server.bulkLimit(ctx) })
	encoder := newEncoder(b.config, len(positions))
	for _, i := range positions {
		m := b.messages[i]
		key := [2]string{m.Topic, m.Key}
		if rejected[key] {
			b.collector.Set(transports.ErrNotSent, i)
			continue
		}
		args, err := encoder.xadd(m)
		if size := len(m.Message.Payload); size > leastBulkLimit && size > bulkLimit() {
			err = fmt.Errorf("its payload has %d bytes; the server's proto-max-bulk-len is %d", size, bulkLimit())
		}
		if err != nil {
			rejected[key] = true
			b.collector.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), i)
			continue
		}
		var group string
		if byTopic {
			group = m.Topic
		}
		tx := open[group]
		if tx == nil {
			tx = &transaction{}
			open[group], transactions = tx, append(transactions, tx)
		}
		tx.commands, tx.positions = append(tx.commands, redis.NewStringCmd(ctx, args...)), append(tx.positions, i)
	}
	return transactions
}

// leastBulkLimit is the lowest that proto-max-bulk-len can be set to.
const leastBulkLimit = 1 << 20

// bulkLimit is asked for because the server drops the connection over a longer
// argument, which looks like an outage. If it will not say, there is none.
func (s primary) bulkLimit(ctx context.Context) int {
	const setting = "proto-max-bulk-len"
	limit, err := strconv.Atoi(s.client.ConfigGet(ctx, setting).Val()[setting])
	if err != nil {
		return math.MaxInt
	}
	return limit
}
