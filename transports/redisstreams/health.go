package redisstreams

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// Some failures come after the entries have been stored: the replicas do not confirm them, or the user may not run
// MULTI and the commands behind it run all the same. The outbox sends a failed batch again, so each retry would add
// another copy for as long as the failure lasts.
//
// A batch therefore goes only to a primary that is ready. A primary becomes ready when it passes a probe, and stays so
// until its next failure. A probe takes all the steps of a batch, with a write that stores nothing. With WaitReplicas
// set:
//
//	the first batch       the probe passes, and the batch is stored and confirmed
//	the replica stops     a batch is stored but not confirmed, so it fails, and the primary is not ready
//	each retry            the probe fails at WAIT, and the batch is not sent
//	the replica is back   the probe passes, and the batch is stored for the second and last time

const (
	probeTimeout = 5 * time.Second
	// maxFailedShardWait is how long a batch waits for the probe of a Cluster's primary that has failed before. It is
	// short, because the batch's topics on other primaries wait too.
	maxFailedShardWait = 100 * time.Millisecond
	// minFreeMemory is the number of free bytes below which a server counts as full. A transaction takes up memory
	// while it is queued, so a server can refuse every batch and still take a tiny write.
	minFreeMemory = 1 << 20
	// pingKeys is how many keys Ping spreads over a Cluster's slots, to reach several primaries.
	pingKeys = 16
)

// health is what a publisher knows of one primary. It is safe for concurrent use.
type health struct {
	// probing lets concurrent callers share one probe in the background.
	probing singleflight.Group

	mu sync.Mutex
	healthState
}

type healthState struct {
	// ready is whether batches may be sent without a probe first.
	ready bool
	// failure is why the primary is not ready. It is nil before the first probe.
	failure error
	// failedTopic is the stream of the last batch that failed. Probes write to it, because a user who is confined to
	// some keys learns nothing about the server from a write to any other key.
	failedTopic string
	// full is set from a refusal for lack of memory until a probe of minFreeMemory bytes passes.
	full bool
}

func (h *health) state() healthState {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.healthState
}

// record notes the result of a probe, or the failure of a batch. topic is the failed batch's stream, and empty for a probe.
func (h *health) record(failure error, topic string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ready = failure == nil
	h.failure = failure
	h.failedTopic = cmp.Or(topic, h.failedTopic)
	h.full = failure != nil && (h.full || redis.IsOOMError(failure))
}

// healthByAddress holds the health of each primary that a publisher has used. Its zero value is ready to use.
type healthByAddress struct {
	mu    sync.Mutex
	known map[string]*health
}

func (all *healthByAddress) of(server primary) *health {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.known == nil {
		all.known = map[string]*health{}
	}
	address := server.address()
	if all.known[address] == nil {
		all.known[address] = &health{}
	}
	return all.known[address]
}

// Ping implements [transports.Transport], with a write that changes nothing. Unlike the command PING, a write fails on
// a server that is full, read-only, unable to persist, or short of the replicas that the Config waits for. A Cluster
// passes if any of its primaries does; [Publisher.Diagnose] looks at each.
func (p *Publisher) Ping(ctx context.Context) error {
	return outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		err := p.deployment.Use(ctx, func(client redis.UniversalClient) error { return p.probeAny(ctx, client) })
		if err != nil {
			return p.unavailable(err)
		}
		return nil
	})
}

// pingKey returns the nth of the keys that a probe writes to when it has no topic. Different keys fall in different
// slots of a Cluster.
func pingKey(n int) string { return fmt.Sprint("outbox:ping:never-created:", n) }

// probeAny returns nil as soon as one primary passes a probe, and otherwise the last failure. In a Cluster it probes,
// all at once, the primaries that the first pingKeys keys lead to.
func (p *Publisher) probeAny(ctx context.Context, client redis.UniversalClient) (failure error) {
	if _, isCluster := client.(*redis.ClusterClient); !isCluster {
		return p.probeAndRecord(ctx, primary{client: client}, pingKey(0))
	}
	results := make(chan error, pingKeys)
	asked := map[primary]bool{}
	for n := range pingKeys {
		server, err := primaryOf(ctx, client, pingKey(n))
		if err != nil {
			failure = err
			if isShardDown(err) {
				continue // Another key may lead to a primary that works.
			}
			break
		}
		if !asked[server] {
			asked[server] = true
			go func() { results <- (<-p.probeInBackground(ctx, server, pingKey(n))).Err }()
		}
	}
	for range asked {
		if failure = <-results; failure == nil {
			break
		}
	}
	return failure
}

// checkReady returns nil if a batch for this topic may go to a primary, and probes the primary first unless it is known
// to be ready. For a Cluster's primary that has failed before, it waits only maxFailedShardWait for the probe, and then
// returns the earlier failure.
func (p *Publisher) checkReady(ctx context.Context, server primary, topic string) error {
	state := p.health.of(server).state()
	switch {
	case state.ready:
		return nil
	case server.cluster == nil || state.failure == nil:
		return p.probeAndRecord(ctx, server, topic)
	}
	select {
	case result := <-p.probeInBackground(ctx, server, topic):
		return result.Err
	case <-time.After(maxFailedShardWait):
		return state.failure
	}
}

// probeInBackground starts a probe of a primary, or joins the one under way. The probe goes on after ctx ends, and
// records its result for later batches.
func (p *Publisher) probeInBackground(ctx context.Context, server primary, key string) <-chan singleflight.Result {
	return p.health.of(server).probing.DoChan("", func() (any, error) {
		return nil, p.probeAndRecord(context.WithoutCancel(ctx), server, key)
	})
}

// probeAndRecord probes a primary, and records the result in its health. The probe writes to the stream of the last
// batch that failed on this primary, or to key if none has.
func (p *Publisher) probeAndRecord(ctx context.Context, server primary, key string) error {
	known := p.health.of(server)
	state := known.state()
	err := p.probe(ctx, server, cmp.Or(state.failedTopic, key), state.full)
	known.record(err, "")
	return err
}

// probe goes through all the steps of a batch, with a write to key that stores nothing. It returns nil if the server
// would take a batch. If the server was full, the write is padded to minFreeMemory bytes.
func (p *Publisher) probe(ctx context.Context, server primary, key string, wasFull bool) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var padding []byte
	if wasFull {
		padding = make([]byte, minFreeMemory)
	}
	write := probeWrite(ctx, key, padding)
	server.execute(ctx, p.config, []*transaction{{commands: []*redis.StringCmd{write}}})
	switch err := write.Err(); {
	case isExpectedProbeError(err), redisconn.IsKeyForbidden(err): // A server that refuses only this key still works.
		return nil
	case server.cluster != nil && redisconn.IsRedirect(err):
		server.cluster.ReloadState(ctx) // The node works, but the key's slot is not where the client thought.
		return nil
	default:
		return err
	}
}

// probeWrite returns an XADD that stores nothing. The server checks permissions, memory and its own role as for any
// other write, and only then refuses the command for the id 0-0, which no entry can have.
func probeWrite(ctx context.Context, key string, padding []byte) *redis.StringCmd {
	return redis.NewStringCmd(ctx, "xadd", key, "nomkstream", "0-0", "ping", padding)
}

// isExpectedProbeError reports whether err is the answer that a working server gives to a probeWrite.
func isExpectedProbeError(err error) bool {
	return redis.HasErrorPrefix(err, "The ID specified in XADD")
}
