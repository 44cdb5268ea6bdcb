package redisconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// answerTimeout is how long a server may take over a small command before it counts as hung.
// It must stay below go-redis's dial timeout of 5 s, within which a second Sentinel is asked.
const answerTimeout = 3 * time.Second

func (u URL) hosts() string { return strings.Join(u.Addresses, ", ") }

// greeting is what a server says of itself in answer to HELLO, which every user may send.
type greeting struct {
	address string
	cluster bool
	replica bool
	err     error
}

// discover returns a client for whatever the URL's hosts turn out to be.
func (u URL) discover(ctx context.Context) (redis.UniversalClient, error) {
	if u.MasterName != "" {
		return u.sentinelClient(), nil
	}
	greetings := make(chan greeting, len(u.Addresses))
	for _, address := range u.Addresses {
		go func() { greetings <- u.greet(ctx, address) }()
	}
	var primaries, replicas []string
	var failure error
	for range u.Addresses {
		switch g := <-greetings; {
		case g.err != nil && failure != nil:
			failure = fmt.Errorf("%w; %s: %w", failure, g.address, g.err)
		case g.err != nil:
			failure = fmt.Errorf("%s: %w", g.address, g.err)
		case g.cluster:
			return u.clusterClient(), nil
		case g.replica:
			replicas = append(replicas, g.address)
		default:
			primaries = append(primaries, g.address)
		}
	}
	slices.Sort(primaries)
	slices.Sort(replicas)
	switch primaries = slices.Compact(primaries); {
	case len(primaries) == 1:
		return u.serverClient(primaries[0]), nil
	case len(primaries) > 1:
		// Publishers and subscribers could each pick another, and never meet.
		return nil, fmt.Errorf("%s are each a primary; make all but one replicas, or take them out of the URL",
			strings.Join(primaries, " and "))
	case len(replicas) == 0:
		return nil, failure
	case len(u.Addresses) == 1:
		return u.serverClient(replicas[0]), nil // A tail can read there, and a write says what is wrong.
	}
	noPrimary := fmt.Errorf("only replicas answer (%s); promote one, or add the primary to the URL", strings.Join(replicas, ", "))
	if failure != nil {
		return nil, fmt.Errorf("%w; %w", noPrimary, failure)
	}
	return nil, noPrimary
}

func (u URL) greet(ctx context.Context, address string) greeting {
	ctx, cancel := context.WithTimeout(ctx, 2*answerTimeout)
	defer cancel()
	client := u.serverClient(address)
	defer client.Close()
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
	err := client.Process(ctx, hello)
	said := hello.Val()
	switch {
	case hasCode(err, "unknown command"):
		err = nil // A proxy that lacks HELLO stands for one primary.
	case said["mode"] == "sentinel":
		err = fmt.Errorf("it is a Sentinel; write redis+sentinel://%s/mymaster, with the name that it monitors", address)
	}
	return greeting{address: address, cluster: said["mode"] == "cluster", replica: said["role"] == "replica", err: err}
}

func (u URL) serverClient(address string) *redis.Client {
	u.Options.Addr = address
	return redis.NewClient(&u.Options)
}

func (u URL) universalOptions() *redis.UniversalOptions {
	o := u.Options
	return &redis.UniversalOptions{
		Addrs: slices.Clone(u.Addresses), Username: o.Username, Password: o.Password, DB: o.DB,
		MasterName: u.MasterName, SentinelUsername: u.SentinelUsername, SentinelPassword: u.SentinelPassword,
		Dialer: o.Dialer, TLSConfig: o.TLSConfig, PoolSize: o.PoolSize, MaxRetries: o.MaxRetries, DialerRetries: o.DialerRetries,
		ReadTimeout: o.ReadTimeout, ContextTimeoutEnabled: o.ContextTimeoutEnabled,
	}
}

func (u URL) sentinelClient() *redis.Client {
	return redis.NewFailoverClient(u.universalOptions().Failover())
}

func (u URL) clusterClient() *redis.ClusterClient {
	options := u.universalOptions().Cluster()
	if u.Options.DB != 0 { // Valkey 9 can have several databases in a Cluster, and go-redis has no setting for it.
		options.NewClient = func(node *redis.Options) *redis.Client {
			node.DB = u.Options.DB
			return redis.NewClient(node)
		}
	}
	return redis.NewClusterClient(options)
}

// withTLS adds TLS to a dial function, which go-redis does only for its own.
func withTLS(dial Dial, config *tls.Config) Dial {
	if config == nil {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address) // It has just been dialled.
		settings := config.Clone()
		settings.ServerName = cmp.Or(settings.ServerName, host)
		return tls.Client(conn, settings), nil
	}
}
