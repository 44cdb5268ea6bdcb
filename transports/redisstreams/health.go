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

const (
	probeTimeout = 5 * time.Second
	// failedShardPatience is how long a batch waits to hear that a failed primary of a Cluster
	// is back. The batch's other topics wait with it.
	failedShardPatience = 100 * time.Millisecond
	// leastRoom is the free memory below which a server counts as full. A transaction takes up
	// memory while it is queued, so a server can refuse every batch and still take a tiny write.
	leastRoom = 1 << 20
	// pingKeys is how many keys Ping spreads over a Cluster's slots, to reach several primaries.
	pingKeys = 16
)

// health is what a publisher knows of one primary.
//
// A batch goes to a primary only while it is ready: from a probe that passes until the next
// failure. Otherwise each retry could store the batch again, as happens when the replicas
// do not confirm it, or when MULTI is forbidden and the commands behind it run all the same.
type health struct {
	probing singleflight.Group

	mu sync.Mutex
	healthState
}

type healthState struct {
	ready   bool
	failure error
	// failedTopic is the stream of the last batch that failed. Probes use it, since a user
	// who is confined to some keys is told nothing about the server when writing to others.
	failedTopic string
	// full is set from a refusal for lack of memory until a probe finds leastRoom.
	full bool
}

func (h *health) state() healthState {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.healthState
}

// record takes in a probe's or a batch's result. The topic is empty if there is none to blame.
func (h *health) record(failure error, topic string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ready, h.failure, h.failedTopic = failure == nil, failure, cmp.Or(topic, h.failedTopic)
	h.full = failure != nil && (h.full || redis.IsOOMError(failure))
}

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

// Ping implements [transports.Transport], with a write that changes nothing. Unlike PING, that
// fails on a server that is full, read-only, unable to persist or short of the replicas that
// are waited for. A Cluster passes if any primary does; [Publisher.Diagnose] looks at each.
func (p *Publisher) Ping(ctx context.Context) error {
	return outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		err := p.deployment.Use(ctx, func(client redis.UniversalClient) error { return p.probeAny(ctx, client) })
		if err != nil {
			return p.unavailable(err)
		}
		return nil
	})
}

func pingKey(n int) string { return fmt.Sprint("outbox:ping:never-created:", n) }

// probeAny returns nil as soon as one primary passes a probe.
func (p *Publisher) probeAny(ctx context.Context, client redis.UniversalClient) (failure error) {
	if _, isCluster := client.(*redis.ClusterClient); !isCluster {
		return p.check(ctx, primary{client: client}, pingKey(0))
	}
	results, asked := make(chan error, pingKeys), map[primary]bool{}
	for n := range pingKeys {
		server, err := primaryOf(ctx, client, pingKey(n))
		if err != nil {
			if failure = err; !isShardDown(err) {
				break
			}
		} else if !asked[server] {
			asked[server] = true
			go func() { results <- (<-p.checkInBackground(ctx, server, pingKey(n))).Err }()
		}
	}
	for range asked {
		if failure = <-results; failure == nil {
			break
		}
	}
	return failure
}

// admit returns nil if a batch for this topic may go to a primary.
func (p *Publisher) admit(ctx context.Context, server primary, topic string) error {
	state := p.health.of(server).state()
	switch {
	case state.ready:
		return nil
	case server.cluster == nil || state.failure == nil:
		return p.check(ctx, server, topic)
	}
	select {
	case result := <-p.checkInBackground(ctx, server, topic):
		return result.Err
	case <-time.After(failedShardPatience):
		return state.failure
	}
}

// checkInBackground starts a check that outlasts its caller, or joins the one under way.
func (p *Publisher) checkInBackground(ctx context.Context, server primary, key string) <-chan singleflight.Result {
	return p.health.of(server).probing.DoChan("", func() (any, error) {
		return nil, p.check(context.WithoutCancel(ctx), server, key)
	})
}

// check probes a primary, and records the result.
func (p *Publisher) check(ctx context.Context, server primary, key string) error {
	known := p.health.of(server)
	state := known.state()
	err := p.probe(ctx, server, cmp.Or(state.failedTopic, key), state.full)
	known.record(err, "")
	return err
}

// probe goes through all the steps of a batch, with a write that stores nothing.
func (p *Publisher) probe(ctx context.Context, server primary, key string, needsRoom bool) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var ballast []byte
	if needsRoom {
		ballast = make([]byte, leastRoom)
	}
	write := emptyWrite(ctx, key, ballast)
	server.execute(ctx, p.config, []*transaction{{commands: []*redis.StringCmd{write}}})
	switch err := write.Err(); {
	case storedNothing(err), isKeyForbidden(err): // A server that refuses only the key is still at work.
		return nil
	case server.cluster != nil && redisconn.IsRedirect(err):
		server.cluster.ReloadState(ctx)
		return nil
	default:
		return err
	}
}

// emptyWrite is an XADD that passes or fails all of the server's checks as any other would,
// and is then refused for its id, which no entry can have.
func emptyWrite(ctx context.Context, key string, ballast []byte) *redis.StringCmd {
	return redis.NewStringCmd(ctx, "xadd", key, "nomkstream", "0-0", "ping", ballast)
}

// storedNothing reports whether an error is the expected answer to an emptyWrite.
func storedNothing(err error) bool {
	return redis.HasErrorPrefix(err, "The ID specified in XADD")
}
