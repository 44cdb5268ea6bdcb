// Package redisconn keeps a go-redis client pointed at the primaries of a Redis or Valkey
// deployment: one server, a list with one primary in it, a Cluster, or Sentinels.
//
// go-redis follows a Cluster and Sentinels by itself. It cannot tell from a URL which of them
// it faces, it has no client for a list, and its pool keeps connections to a server that an
// address has stopped leading to. This package does those three things.
package redisconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

// Dial opens a TCP connection.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// SentinelAddress is what go-redis puts in the options of a Sentinel client in place of an address.
const SentinelAddress = "FailoverClient"

// Deployment lends out a client. It is safe for concurrent use.
type Deployment struct {
	// url is nil if the client is the caller's, which is never replaced or closed.
	url         *URL
	discovering singleflight.Group

	mu      sync.Mutex
	current *sharedClient
	closed  bool
}

type sharedClient struct {
	client redis.UniversalClient
	users  sync.WaitGroup
}

// Open returns the deployment at a URL, and connects on first use. Dial may be nil.
func Open(url URL, dial Dial) *Deployment {
	url.Options.ReadTimeout = answerTimeout
	url.Options.PoolSize = 1000 // Each subscription blocks on a connection, and they are opened on demand.
	if dial != nil {
		url.Options.Dialer = withTLS(dial, url.Options.TLSConfig)
	}
	return &Deployment{url: &url}
}

// Of returns the deployment behind the caller's client.
func Of(client redis.UniversalClient) *Deployment {
	return &Deployment{current: &sharedClient{client: client}}
}

// Use calls a function with the current client, and returns its error. If that error is a sign
// that a primary has moved, later calls get a client that has looked for it again.
func (d *Deployment) Use(ctx context.Context, use func(redis.UniversalClient) error) error {
	shared, err := d.borrow(ctx)
	if err != nil {
		return err
	}
	defer shared.users.Done()
	if err = use(shared.client); SuggestsMove(err) {
		d.lookAgain(ctx, shared)
	}
	return err
}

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
		// Discovery outlasts its caller, whose deadline may be shorter than the wait for a hung host.
		select {
		case result := <-d.discovering.DoChan("", func() (any, error) { return nil, d.connect(context.WithoutCancel(ctx)) }):
			if result.Err != nil {
				return nil, result.Err
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("no answer from %s: %w", d.url.hosts(), ctx.Err())
		}
	}
}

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

func (d *Deployment) lookAgain(ctx context.Context, failed *sharedClient) {
	if cluster, isCluster := failed.client.(*redis.ClusterClient); isCluster {
		cluster.ReloadState(ctx) // Left alone, it learns of a hung primary's successor only once a minute.
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.url == nil || d.url.MasterName != "" || d.current != failed {
		return
	}
	// A new client leaves all the old connections behind at once. Calls under way may still succeed on them.
	d.current = nil
	go func() {
		failed.users.Wait()
		_ = failed.client.Close() // Nobody is left to tell.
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
	if d.current, d.closed = nil, true; shared == nil {
		return nil
	}
	return shared.client.Close()
}

// SuggestsMove reports whether an error is one that a demoted, hung or vanished primary causes.
func SuggestsMove(err error) bool {
	var network net.Error
	return errors.As(err, &network) || errors.Is(err, redis.ErrClusterTopologyUnhealthy) || IsRedirect(err) ||
		isFromReplica(err) || hasCode(err, "CLUSTERDOWN", "UNBLOCKED force unblock")
}

func isFromReplica(err error) bool {
	return hasCode(err, "READONLY", "MASTERDOWN", "WAIT cannot be used with replica", "WAITAOF cannot be used with replica")
}

// IsRedirect reports whether a Cluster node has left a command undone because its key is, or may be, on another.
func IsRedirect(err error) bool { return hasCode(err, "MOVED ", "ASK ", "TRYAGAIN") }

func hasCode(err error, codes ...string) bool {
	for _, code := range codes {
		if redis.HasErrorPrefix(err, code) {
			return true
		}
	}
	return false
}

// Advice names the setting that keeps the caller's own client from leaving a hung server
// within 30 seconds. It is empty if there is none.
func (d *Deployment) Advice() string {
	if d.url != nil {
		return ""
	}
	unbounded := func(timeout time.Duration) bool { return timeout <= 0 || timeout > 10*time.Second }
	switch client := d.current.client.(type) {
	case *redis.ClusterClient:
		// It asks for the slots with no deadline but this.
		if unbounded(client.Options().ReadTimeout) {
			return "set the client's ReadTimeout to 10s or less"
		}
	case *redis.Client:
		options := client.Options()
		// A client whose dial runs out before the read does goes back to the same Sentinel each time.
		if options.Addr == SentinelAddress && (unbounded(options.ReadTimeout) || options.ReadTimeout >= options.DialTimeout) {
			return "set the client's ReadTimeout below its DialTimeout, such as to 3s"
		}
		if unbounded(options.ReadTimeout) && !options.ContextTimeoutEnabled {
			return "set the client's ContextTimeoutEnabled, or its ReadTimeout to 10s or less"
		}
	}
	return ""
}
