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

// A URL without Sentinels does not say what its hosts are, so discovery sends HELLO to all of them at once. For
// redis://a,b,c:
//
//   - If any host is a Cluster node, the result is a Cluster client, which finds the other nodes by itself.
//   - If b is a primary, and a and c are replicas or down, the result is a client for b alone.
//   - If a and b are both primaries, or no host is, the result is an error that names the hosts.

// answerTimeout is how long a server may take over a small command before it counts as hung. It must stay below
// go-redis's dial timeout of 5 s: a Sentinel client asks the Sentinels as a part of dialling, and needs time left to
// ask another when the first one hangs.
const answerTimeout = 3 * time.Second

func (u URL) hosts() string { return strings.Join(u.Addresses, ", ") }

// helloReply is what a server says of itself in answer to HELLO, a command that needs no permission.
type helloReply struct {
	address   string
	isCluster bool
	isReplica bool
	err       error
}

// discover returns a client for whatever the URL's hosts turn out to be.
func (u URL) discover(ctx context.Context) (redis.UniversalClient, error) {
	if u.MasterName != "" {
		return u.sentinelClient(), nil
	}
	replies := make(chan helloReply, len(u.Addresses))
	for _, address := range u.Addresses {
		go func() { replies <- u.hello(ctx, address) }()
	}
	var primaries, replicas []string
	var failure error
	for range u.Addresses {
		switch reply := <-replies; {
		case reply.err != nil && failure != nil:
			failure = fmt.Errorf("%w; %s: %w", failure, reply.address, reply.err)
		case reply.err != nil:
			failure = fmt.Errorf("%s: %w", reply.address, reply.err)
		case reply.isCluster:
			return u.clusterClient(), nil
		case reply.isReplica:
			replicas = append(replicas, reply.address)
		default:
			primaries = append(primaries, reply.address)
		}
	}
	slices.Sort(primaries)
	slices.Sort(replicas)
	primaries = slices.Compact(primaries) // A URL may name a host twice.
	switch {
	case len(primaries) == 1:
		return u.serverClient(primaries[0]), nil
	case len(primaries) > 1:
		// A publisher could pick one primary and a subscriber the other, and the events would never arrive.
		return nil, fmt.Errorf("%s are each a primary; make all but one replicas, or take them out of the URL",
			strings.Join(primaries, " and "))
	case len(replicas) == 0:
		return nil, failure
	case len(u.Addresses) == 1:
		// The only host is a replica. It can still be read from, and a write fails with an error that names the cause.
		return u.serverClient(replicas[0]), nil
	}
	noPrimary := fmt.Errorf("only replicas answer (%s); promote one, or add the primary to the URL", strings.Join(replicas, ", "))
	if failure != nil {
		return nil, fmt.Errorf("%w; %w", noPrimary, failure)
	}
	return nil, noPrimary
}

// hello asks the server at an address for its mode and role, over a connection of its own.
func (u URL) hello(ctx context.Context, address string) helloReply {
	ctx, cancel := context.WithTimeout(ctx, 2*answerTimeout)
	defer cancel()
	client := u.serverClient(address)
	defer client.Close()
	command := redis.NewMapStringInterfaceCmd(ctx, "hello")
	err := client.Process(ctx, command)
	said := command.Val()
	switch {
	case hasErrorPrefix(err, "unknown command"):
		err = nil // The host is a proxy that lacks HELLO, and is treated as a primary.
	case said["mode"] == "sentinel":
		err = fmt.Errorf("it is a Sentinel; write redis+sentinel://%s/mymaster, with the name that it monitors", address)
	}
	return helloReply{address: address, isCluster: said["mode"] == "cluster", isReplica: said["role"] == "replica", err: err}
}

func (u URL) serverClient(address string) *redis.Client {
	u.Options.Addr = address
	return redis.NewClient(&u.Options)
}

// universalOptions converts the options for one server into the form from which go-redis derives those of a Cluster or
// Sentinel client.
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

// dialWithTLS adds TLS to a dial function, unless config is nil. go-redis applies its TLSConfig only when it dials by
// itself.
func dialWithTLS(dial Dial, config *tls.Config) Dial {
	if config == nil {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address) // The address is well formed, since it has just been dialled.
		settings := config.Clone()
		settings.ServerName = cmp.Or(settings.ServerName, host)
		return tls.Client(conn, settings), nil
	}
}
