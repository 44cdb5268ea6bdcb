package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// A batch is one transaction, sent in one round trip together with any wait for replicas or the disk that the Config asks for:
//
//	MULTI
//	XADD orders * ...   (key a, first event)
//	XADD audit * ...
//	XADD orders * ...   (key a, second event)
//	EXEC
//	WAIT 1 5000
//
// The transaction is what keeps order. In a plain pipeline the first XADD could be refused, say for lack of memory, and
// the third succeed a moment later. In a transaction, a command that is refused while it is queued, as on a full or
// read-only server, discards them all. During EXEC no other client's command runs, and since the server picks the ids,
// an XADD can then fail only because its key is not a stream, or because the stream has run out of ids. Either cause
// also fails every later XADD to that stream. So if audit is not a stream, its entry fails and both orders are stored,
// but the second order is never stored without the first.
//
// A transaction cannot span the slots of a Cluster, so there each stream has a transaction of its own.

// batch is one call of PublishBatch. Its methods name messages by position, which is the index in messages.
type batch struct {
	*Publisher
	messages  []transports.Message
	collector *outcomes.Collector
	// redirected is set while messages are being sent a second time, because a Cluster has moved their slot.
	redirected bool
}

// PublishBatch implements [transports.Transport], as one MULTI in one round trip. A stream's entries are stored in
// order and without gaps, whatever fails.
//
// On a Cluster each stream has a MULTI of its own, and each primary a round trip, all at the same time. If one primary
// fails while another works, its topics get [transports.ErrTopicRefused].
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	if p.trimmer != nil {
		defer p.trimmer.watch(messages)
	}
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(collector *outcomes.Collector) {
		connected := false
		err := p.deployment.Use(ctx, func(client redis.UniversalClient) error {
			connected = true
			return batch{Publisher: p, messages: messages, collector: collector}.send(ctx, client)
		})
		if !connected { // If Use got as far as calling send, then send has set each message's outcome: its error, or nil.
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

// send sends the whole batch, and sets every outcome. It also returns an error if the only primary has failed, or if no
// node of a Cluster answers, so that [redisconn.Deployment.Use] can look for a new primary.
func (b batch) send(ctx context.Context, client redis.UniversalClient) error {
	if len(b.messages) == 0 {
		return nil
	}
	if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
		return b.sendToCluster(ctx, cluster, everyPosition(b.messages))
	}
	return b.sendTo(ctx, primary{client: client}, everyPosition(b.messages))
}

// sendTo sends the messages at these positions to their primary, and sets their outcomes. It returns an error if the
// primary itself failed, and not just a message or a stream.
func (b batch) sendTo(ctx context.Context, server primary, positions []int) error {
	failed := positions
	failure := b.checkReady(ctx, server, b.messages[positions[0]].Topic)
	// checkReady probes the primary with a write to the first message's stream. If only that stream refused the write,
	// the primary works, and the batch is still sent for the sake of the other streams.
	if failure == nil || topicRefusal(failure) != nil {
		failed, failure = b.store(ctx, server, positions)
	}
	if failure == nil {
		return nil
	}
	if server.cluster == nil {
		b.collector.Set(b.unavailable(failure), failed...)
	} else {
		named := fmt.Errorf("the primary %s: %w", server.address(), failure)
		b.collector.Set(b.classifyShardFailure(ctx, server.cluster, named), failed...)
	}
	return failure
}

// store writes the messages at these positions to a primary. It sets the outcome of each message that was stored, or
// that failed because of itself or its stream. It returns the positions of the others, which failed because of the
// primary, and the cause.
func (b batch) store(ctx context.Context, server primary, positions []int) (failed []int, failure error) {
	transactions := b.buildTransactions(ctx, server, positions)
	if len(transactions) == 0 {
		return nil, nil
	}
	server.execute(ctx, b.config, transactions)
	if server.cluster != nil {
		transactions = b.followRedirects(ctx, server.cluster, transactions)
	}
	for _, tx := range transactions {
		hasForbiddenKey := tx.firstError(redisconn.IsKeyForbidden) != nil
		for i, command := range tx.commands {
			position := tx.positions[i]
			switch err := command.Err(); {
			case err == nil && command.Val() != "":
				b.collector.Set(nil, position)
			case topicRefusal(err) != nil:
				b.collector.Set(topicRefusal(err), position)
			case redis.IsExecAbortError(err) && hasForbiddenKey:
				// Another stream's XADD made the server discard the transaction. This message is not at fault.
				b.collector.Set(fmt.Errorf("%w: %w", transports.ErrNotSent, err), position)
			default:
				failed = append(failed, position)
				failure = rootCause(failure, err)
			}
		}
	}
	if failure != nil {
		b.health.of(server).record(failure, b.messages[failed[0]].Topic)
	}
	return failed, failure
}

// rootCause picks the error to report from the one known so far and the next failed command's. It prefers the error
// that made the server discard a transaction to the EXECABORT of the other commands. next is nil for a command that
// came back with neither an id nor an error.
func rootCause(known, next error) error {
	switch {
	case known != nil && !redis.IsExecAbortError(known):
		return known
	case next == nil:
		return errors.New("XADD returned no id")
	}
	return next
}

// buildTransactions encodes the messages at these positions as XADD commands, and groups them into transactions. It
// rejects a message that cannot be sent, and reports the later messages of its key as not sent, so that none is stored
// ahead of it.
func (b batch) buildTransactions(ctx context.Context, server primary, positions []int) (transactions []*transaction) {
	onePerTopic := server.cluster != nil || isOpaque(server.client) // A transaction cannot span slots or servers.
	byGroup := map[string]*transaction{}
	rejected := map[[2]string]bool{}
	checkSize := redisconn.NewSizeCheck(ctx, server.client)
	encoder := newEncoder(b.config, len(positions))
	for _, i := range positions {
		m := b.messages[i]
		topicAndKey := [2]string{m.Topic, m.Key}
		if rejected[topicAndKey] {
			b.collector.Set(transports.ErrNotSent, i)
			continue
		}
		args, err := encoder.xadd(m)
		if err = cmp.Or(checkSize(len(m.Message.Payload)), err); err != nil {
			rejected[topicAndKey] = true
			b.collector.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), i)
			continue
		}
		var group string
		if onePerTopic {
			group = m.Topic
		}
		tx := byGroup[group]
		if tx == nil {
			tx = &transaction{}
			byGroup[group] = tx
			transactions = append(transactions, tx)
		}
		tx.commands = append(tx.commands, redis.NewStringCmd(ctx, args...))
		tx.positions = append(tx.positions, i)
	}
	return transactions
}
