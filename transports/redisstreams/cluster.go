package redisstreams

import (
	"context"
	"fmt"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
)

// In a Cluster a stream belongs to a hash slot, and each slot to one primary. A batch is split by primary, by the
// client's map of the slots, and the parts are sent at the same time.
//
// That map is stale during a resharding. Say that the slot of the stream orders is moving from node A to node B:
//
//   - While the stream is still on A, A stores its entries.
//   - Once the stream has moved but the slot has not, A answers ASK. The transaction is sent again through the Cluster
//     client, which follows that redirect. That client cannot wait for replicas or the disk, so if the Config asks for
//     such a wait, the topic is paused instead until the slot has moved.
//   - Once the slot has moved, A answers MOVED. The map is loaded afresh, and the messages are sent once more.
//
// A redirect makes the node discard the whole transaction, so sending it again stores nothing twice.

// sendToCluster sends the messages at these positions of the batch to all their primaries at once, and sets each
// message's outcome: its error, or nil. It returns an error only if no node will say which primary has which slot.
func (b batch) sendToCluster(ctx context.Context, cluster *redis.ClusterClient, positions []int) error {
	byTopic := map[string][]int{}
	for _, i := range positions {
		byTopic[b.messages[i].Topic] = append(byTopic[b.messages[i].Topic], i)
	}
	byPrimary := map[primary][]int{}
	for topic, ofTopic := range byTopic {
		switch server, err := primaryOf(ctx, cluster, topic); {
		case err == nil:
			byPrimary[server] = append(byPrimary[server], ofTopic...)
		case isShardDown(err):
			b.collector.Set(b.classifyShardFailure(ctx, cluster, err), ofTopic...)
		default:
			b.collector.Set(b.unavailable(err), positions...)
			return err
		}
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	for server, ofPrimary := range byPrimary {
		sending.Go(func() {
			if err := b.sendTo(ctx, server, ofPrimary); err != nil {
				cluster.ReloadState(ctx) // A replica may have taken over.
			}
		})
	}
	return nil
}

// classifyShardFailure returns the outcome for messages whose primary has failed. If another primary works, the outcome
// refuses only their topics, so that the other shards' topics keep flowing. If none works, or there is no time left to
// find out, it is an outage.
func (b batch) classifyShardFailure(ctx context.Context, cluster *redis.ClusterClient, failure error) error {
	if ctx.Err() != nil || b.probeAny(ctx, cluster) != nil {
		return b.unavailable(failure)
	}
	return fmt.Errorf("%w: %w", transports.ErrTopicRefused, b.explain(failure))
}

// followRedirects deals with the transactions that a node has redirected: it sends each again, or refuses its topic. It
// returns the transactions that a node has answered in any other way, whose outcomes the caller still has to set.
func (b batch) followRedirects(
	ctx context.Context, cluster *redis.ClusterClient, all []*transaction,
) (answered []*transaction) {
	var moved []int
	for _, tx := range all {
		redirect := tx.firstError(redisconn.IsRedirect)
		_, slotHasMoved := redis.IsMovedError(redirect)
		if redirect != nil && !slotHasMoved && !b.config.waits() {
			// The stream has moved ahead of its slot. Only the Cluster client can reach it on the new node, and that
			// client does not lend out the connection that a WAIT would have to use.
			executeRouted(ctx, cluster, tx)
			redirect = tx.firstError(redisconn.IsRedirect)
		}
		switch {
		case redirect == nil:
			answered = append(answered, tx)
		case slotHasMoved && !b.redirected:
			moved = append(moved, tx.positions...)
		default:
			cluster.ReloadState(ctx)
			refusal := fmt.Errorf("%w: its slot is moving, or its primary is down: %w", transports.ErrTopicRefused, redirect)
			b.collector.Set(refusal, tx.positions...)
		}
	}
	if len(moved) > 0 {
		// The address in a MOVED can be that of a primary that hangs, so it is not followed. The map of the slots is
		// loaded afresh instead, since nodes leave a failed primary out of it. ForEachMaster is called only because it
		// is the one method that waits for the new map. If it fails, the old map stays.
		_ = cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		b.redirected = true
		_ = b.sendToCluster(ctx, cluster, moved) // Any error is in the messages' outcomes too.
	}
	return answered
}
