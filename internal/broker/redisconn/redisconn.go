// Package redisconn keeps a go-redis client pointed at the primaries of a Redis or Valkey deployment. A deployment is
// one server, a list of servers of which one is the primary, a Cluster, or servers that Sentinels monitor.
//
// go-redis follows a failover in a Cluster or under Sentinels by itself, but it leaves three gaps, which this package
// fills. It cannot tell from a URL whether the hosts are a Cluster. It has no client for a list of servers. And its
// pool keeps its connections to the old server after a name in DNS has moved to a new one.
//
// For example, with redis://a,b the first call of [Deployment.Use] finds that a is the primary, and makes a client for
// a. An operator then promotes b, and the next write fails with READONLY. Use returns that error and discards the
// client, so the call after it asks both hosts again and gets a client for b. A Cluster client is kept, and is told to
// reload its map of the slots instead. A Sentinel client needs no help.
package redisconn

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// Dial opens a TCP connection.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// SentinelAddress is what go-redis puts in the options of a Sentinel client in place of an address.
const SentinelAddress = "FailoverClient"

// Deployment lends out a client for a deployment's primaries, and replaces the client after a failover. It is safe for
// concurrent use.
type Deployment struct {
	// url says where to look for the primary. It is nil if the client is the caller's, which is never replaced or closed.
	url *URL
	// discovering lets concurrent callers share one search for the primary.
	discovering singleflight.Group

	mu sync.Mutex
	// current is the client to lend out. It is nil before the first use, after a suspected failover and after Close.
	current *sharedClient
	closed  bool
}

// sharedClient counts the calls that are using a client, so that a discarded client is closed only after the last of
// them.
type sharedClient struct {
	client redis.UniversalClient
	users  sync.WaitGroup
}

// Open returns the deployment at a URL. It connects on first use, with dial unless that is nil.
func Open(url URL, dial Dial) *Deployment {
	url.Options.ReadTimeout = answerTimeout
	url.Options.PoolSize = 1000 // Each subscription occupies a connection. The pool opens only as many as are needed.
	if dial != nil {
		url.Options.Dialer = dialWithTLS(dial, url.Options.TLSConfig)
	}
	return &Deployment{url: &url}
}

// FromClient returns a deployment that always lends out the caller's own client.
func FromClient(client redis.UniversalClient) *Deployment {
	return &Deployment{current: &sharedClient{client: client}}
}

// Use calls use with the current client, and returns its error. If there is no client and none can be made, Use returns
// the reason without calling use. After an error for which [SuggestsFailover] is true, the primary is looked for again,
// for the benefit of later calls; the failed call is not repeated.
func (d *Deployment) Use(ctx context.Context, use func(redis.UniversalClient) error) error {
	shared, err := d.borrow(ctx)
	if err != nil {
		return err
	}
	defer shared.users.Done()
	err = use(shared.client)
	if SuggestsFailover(err) {
		d.rediscover(ctx, shared)
	}
	return err
}

// borrow returns the current client, and first makes one if there is none. The caller must call users.Done on the
// result.
func (d *Deployment) borrow(ctx context.Context) (*sharedClient, error) {
	for {
		d.mu.Lock()
		shared, closed := d.current, d.closed
		if shared != nil {
			shared.users.Add(1)
		}
		d.mu.Unlock()
		switch {
		case shared != nil:
			return shared, nil
		case closed:
			return nil, redis.ErrClosed
		}
		// Discovery goes on after ctx ends. Otherwise callers with short deadlines would never get past a hung host.
		connected := d.discovering.DoChan("", func() (any, error) { return nil, d.connect(context.WithoutCancel(ctx)) })
		select {
		case result := <-connected:
			if result.Err != nil {
				return nil, result.Err
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("no answer from %s: %w", d.url.hosts(), ctx.Err())
		}
	}
}

// connect finds the primary and makes a client for it current, unless the deployment is closed or has a client by then.
func (d *Deployment) connect(ctx context.Context) error {
	client, err := d.url.discover(ctx)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.current != nil {
		return client.Close()
	}
	d.current = &sharedClient{client: client}
	return nil
}

// rediscover makes later calls look for the primary again, after a call on this client has failed.
func (d *Deployment) rediscover(ctx context.Context, failed *sharedClient) {
	if cluster, isCluster := failed.client.(*redis.ClusterClient); isCluster {
		// Left alone, a Cluster client can take a minute to learn that a hung primary has been replaced.
		cluster.ReloadState(ctx)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// There is nothing to replace if the client is the caller's, if it is a Sentinel client, which follows a failover
	// by itself, or if another failed call has discarded it already.
	if d.url == nil || d.url.MasterName != "" || d.current != failed {
		return
	}
	// Replacing the client gets rid of all its pooled connections at once. Calls that are under way may still succeed
	// on them, so the old client is closed only afterwards.
	d.current = nil
	go func() {
		failed.users.Wait()
		_ = failed.client.Close() // No caller is left to take the error.
	}()
}

// Close closes the client unless it is the caller's. It is safe to repeat.
func (d *Deployment) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.url == nil {
		return nil
	}
	shared := d.current
	d.current = nil
	d.closed = true
	if shared == nil {
		return nil
	}
	return shared.client.Close()
}
