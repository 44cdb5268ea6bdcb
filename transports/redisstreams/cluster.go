package redisstreams

import (
	"context"
	"fmt"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
)

// sendToCluster sends the messages at these positions to all their primaries at once.
// It returns an error only if no node will say where the slots are.
func (b batch) sendToCluster(ctx context.Context, cluster *redis.ClusterClient, positions []int) error {
	byTopic, byPrimary := map[string][]int{}, map[primary][]int{}
	for _, i := range positions {
		byTopic[b.messages[i].Topic] = append(byTopic[b.messages[i].Topic], i)
	}
	for topic, own := range byTopic {
		switch server, err := primaryOf(ctx, cluster, topic); {
		case err == nil:
			byPrimary[server] = append(byPrimary[server], own...)
		case isShardDown(err):
			b.collector.Set(b.blame(ctx, cluster, err), own...)
		default:
			b.collector.Set(b.unavailable(err), positions...)
			return err
		}
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	for server, own := range byPrimary {
		sending.Go(func() {
			if b.sendTo(ctx, server, own) != nil {
				cluster.ReloadState(ctx) // A replica may have taken over.
			}
		})
	}
	return nil
}

// blame returns the outcome of messages whose primary has failed: only their topics wait, unless all primaries have.
func (b batch) blame(ctx context.Context, cluster *redis.ClusterClient, failure error) error {
	if ctx.Err() != nil || b.probeAny(ctx, cluster) != nil {
		return b.unavailable(failure)
	}
	return fmt.Errorf("%w: %w", transports.ErrTopicRefused, b.explain(failure))
}

// followRedirects sees to the transactions whose stream is on another node, and returns those whose
// outcomes are yet to be set. A redirect discards a whole transaction, so nothing is stored twice.
func (b batch) followRedirects(ctx context.Context, cluster *redis.ClusterClient, all []*transaction) (answered []*transaction) {
	var moved []int
	for _, tx := range all {
		redirect := tx.firstError(redisconn.IsRedirect)
		_, slotHasMoved := redis.IsMovedError(redirect)
		if redirect != nil && !slotHasMoved && !b.config.waits() {
			// The stream has gone ahead of its slot. Only the Cluster client can reach it
			// there, and it does not lend the connection that WAIT would need.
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
		// MOVED can name a primary that hangs, so the slots are loaded afresh instead: nodes leave out those of
		// a failed one. ForEachMaster is the one call that waits for them. If it fails, the old ones stay.
		_ = cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		b.redirected = true
		_ = b.sendToCluster(ctx, cluster, moved) // It sets their outcomes.
	}
	return answered
}
