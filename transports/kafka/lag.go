package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// Lag implements [transports.LagReader]. It sums, over the partitions, the offsets from the consumer's committed one to
// the end. Where the consumer has committed none it counts from the oldest, and a missing topic gives zero. Offsets that
// hold no message, as after compaction or for a transaction's marker, count too.
//
// The user needs Describe on the topic and on the consumer's group. The connections stay open until Close.
func (s *Subscriber) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	return s.lag.read(ctx, consumer, topic)
}

// Lag implements [transports.LagReader], as [Subscriber.Lag] does.
func (p *Publisher) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	return p.lag.read(ctx, consumer, topic)
}

// lagSeeds is never empty while the client is open, even if that is the caller's and has not been used.
func (p *Publisher) lagSeeds() []string {
	addresses := p.addresses()
	if len(addresses) > 0 {
		return addresses
	}
	if seed := p.client.LeastLoadedBroker(); seed != nil {
		return []string{seed.Addr()}
	}
	return nil
}

// lagReader has a client of its own, which creates no topic and does not wait behind fetches. It is safe for concurrent use.
type lagReader struct {
	// seeds returns the addresses to bootstrap from.
	seeds    func() []string
	settings sarama.Config

	mu sync.Mutex
	// client is nil until the first use.
	client sarama.Client
	closed bool
}

func newLagReader(seeds func() []string, settings sarama.Config) *lagReader {
	settings.Metadata.Full, settings.Metadata.AllowAutoTopicCreation = false, false
	settings.Metadata.Retry.Max = max(settings.Metadata.Retry.Max, 3) // A new cluster has no coordinator at first.
	return &lagReader{seeds: seeds, settings: settings}
}

func (r *lagReader) read(ctx context.Context, group, topic string) (int64, error) {
	if !isLegalName(topic) {
		return 0, fmt.Errorf("kafka: %w: %q: %w", transports.ErrTopicRefused, topic, errIllegalName)
	}
	var lag int64
	err := outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		client, err := r.sharedClient()
		if err != nil {
			return readError(err)
		}
		lag, err = lagOf(client, group, topic)
		if err != nil && !errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			// The broker may have closed an idle connection, or a leader or the coordinator may have moved.
			_, _ = client.RefreshMetadata(topic), client.RefreshCoordinator(group)
			lag, err = lagOf(client, group, topic)
		}
		switch {
		case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
			return nil
		case hasErrorCode(err, sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed):
			return fmt.Errorf("kafka: allow this user Describe on the topic and on the consumer's group: %w", err)
		}
		return readError(err)
	})
	if err != nil {
		return 0, err
	}
	return lag, nil
}

func (r *lagReader) sharedClient() (_ sarama.Client, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, sarama.ErrClosedClient
	}
	if r.client == nil {
		r.client, err = sarama.NewClient(r.seeds(), &r.settings) // This does not connect.
	}
	return r.client, err
}

// close returns at once, and is safe to repeat. The connections are closed when their requests under way have ended.
func (r *lagReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.client != nil && !r.closed {
		go r.client.Close()
	}
	r.closed = true
}

func lagOf(client sarama.Client, group, topic string) (lag int64, _ error) {
	state, err := readTopicState(client, group, topic)
	if err != nil {
		return 0, err
	}
	partitions := make([]int32, state.partitions)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	committed, err := readCommitted(client, group, topic, partitions)
	if err != nil {
		return 0, err
	}
	oldest, err := readOffsets(client, topic, partitions, sarama.OffsetOldest)
	if err != nil {
		return 0, err
	}
	end, err := readOffsets(client, topic, partitions, sarama.OffsetNewest)
	if err != nil {
		return 0, err
	}
	for partition, commit := range committed {
		next := commit.Offset
		if next < oldest[partition] || next > end[partition] || state.disowns(commit) {
			next = oldest[partition]
		}
		lag += end[partition] - next
	}
	return lag, nil
}

// readOffsets returns the partitions' [sarama.OffsetOldest] or [sarama.OffsetNewest], with one request to each leader.
func readOffsets(client sarama.Client, topic string, partitions []int32, which int64) (map[int32]int64, error) {
	byLeader := map[*sarama.Broker][]int32{}
	for _, partition := range partitions {
		leader, err := client.Leader(topic, partition)
		if err != nil {
			return nil, err
		}
		byLeader[leader] = append(byLeader[leader], partition)
	}
	offsets := map[int32]int64{}
	for leader, led := range byLeader {
		request := sarama.NewOffsetRequest(client.Config().Version)
		for _, partition := range led {
			request.AddBlock(topic, partition, which, 1)
		}
		response, err := leader.GetAvailableOffsets(request)
		if err != nil {
			_ = leader.Close() // The next request then opens another connection.
			return nil, err
		}
		for _, partition := range led {
			block := response.GetBlock(topic, partition)
			if block == nil {
				return nil, sarama.ErrIncompleteResponse
			}
			if !errors.Is(block.Err, sarama.ErrNoError) {
				// The topic exists, so a leader that does not know it yet must not pass for a missing topic.
				return nil, fmt.Errorf("%w: partition %d: %s", transports.ErrPartitionUnavailable, partition, block.Err.Error())
			}
			offsets[partition] = block.Offset
		}
	}
	return offsets, nil
}
