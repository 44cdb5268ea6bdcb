package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/testing/servers"
)

// SentinelName is the name under which Sentinels monitor their primary.
const SentinelName = "orders"

// Sentinels is a primary, two replicas and three Sentinels. There are two replicas so that,
// after a failover, the new primary still has a replica to confirm its writes.
type Sentinels struct {
	// Servers are the three data servers, of which Servers[0] starts as the primary. Sentinels monitor them.
	Servers, Sentinels Group
}

// StartSentinels starts the servers and the Sentinels. Settings are lines of the servers' redis.conf.
func StartSentinels(ctx context.Context, settings ...string) (*Sentinels, error) {
	s := &Sentinels{}
	if err := s.start(ctx, settings); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sentinels) start(ctx context.Context, settings []string) error {
	for range clusterSize {
		server, err := Start(ctx, settings...)
		if err != nil {
			return err
		}
		s.Servers = append(s.Servers, server)
		if len(s.Servers) == 1 {
			settings = append(slices.Clone(settings), server.ReplicaOf())
		}
	}
	// A Sentinel that starts before the replicas have connected learns of them only ten seconds later.
	if err := s.Servers.AwaitReplicas(ctx, clusterSize-1); err != nil {
		return err
	}
	for range clusterSize {
		sentinel, err := startSentinel(ctx, s.Servers[0].port, 2)
		if err != nil {
			return err
		}
		s.Sentinels = append(s.Sentinels, sentinel)
	}
	return s.awaitHealthy(ctx)
}

func startSentinel(ctx context.Context, port, quorum int, settings ...string) (*Server, error) {
	return startRedis(ctx, "redis-server", []string{"--sentinel"}, append(settings,
		"appendonly no",
		fmt.Sprintf("sentinel monitor %s %s %d %d", SentinelName, servers.Loopback, port, quorum),
		"sentinel auth-pass "+SentinelName+" "+servers.Password,
		"sentinel down-after-milliseconds "+SentinelName+" 2000",
		"sentinel failover-timeout "+SentinelName+" 4000",
		"sentinel parallel-syncs "+SentinelName+" 2"))
}

// StartTLSSentinel starts a lone Sentinel that monitors this server at its TLS port, and uses this server's certificate.
func (s *Server) StartTLSSentinel(ctx context.Context, settings ...string) (*Server, error) {
	return startSentinel(ctx, s.tlsPort, 1, append(settings, "tls-replication yes", fmt.Sprintf("tls-key-file %q", s.KeyFile()),
		fmt.Sprintf("tls-cert-file %q", s.CertificateFile()), fmt.Sprintf("tls-ca-cert-file %q", s.CertificateFile()))...)
}

// awaitHealthy waits until every Sentinel knows the others and both replicas, and suspects none.
func (s *Sentinels) awaitHealthy(ctx context.Context) error {
	if err := s.Servers.AwaitReplicas(ctx, clusterSize-1); err != nil {
		return err
	}
	return s.Sentinels.await(ctx, func(client *redis.Client) error {
		info := client.Info(ctx, "sentinel").Val()
		replicas := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", SentinelName)
		err := client.Process(ctx, replicas)
		unfit := func(replica map[string]string) bool { return replica["flags"] != "slave" }
		if !strings.Contains(info, "status=ok") || !strings.Contains(info, "slaves=2,sentinels=3") ||
			slices.ContainsFunc(replicas.Val(), unfit) {
			err = fmt.Errorf("the Sentinels are not whole:\n%s%v", info, replicas.Val())
		}
		return err
	})
}

// URL names the Sentinels. It ends in a parameter, so a caller adds another with "&".
func (s *Sentinels) URL() string {
	const format = "redis+sentinel://:%[1]s@%s/%s?sentinel_password=%[1]s"
	return fmt.Sprintf(format, servers.Password, s.Sentinels.Hosts(), SentinelName)
}

// Primary asks the last Sentinel which server is the primary.
func (s *Sentinels) Primary(ctx context.Context) (*Server, error) {
	client := redis.NewSentinelClient(&redis.Options{Addr: s.Sentinels[clusterSize-1].Address(), Password: servers.Password})
	defer client.Close()
	found, err := client.GetMasterAddrByName(ctx, SentinelName).Result()
	if err != nil {
		return nil, err
	}
	return s.Servers.At(net.JoinHostPort(found[0], found[1])), nil
}

// CrashPrimary kills the primary. Restarting it waits until the Sentinels have made it a replica.
func (s *Sentinels) CrashPrimary(ctx context.Context, _ string) (restart func(context.Context) error, _ error) {
	primary, err := s.Primary(ctx)
	if err != nil {
		return nil, err
	}
	return Group{primary}.crash(s.awaitHealthy), nil
}

// Crash kills the servers and the Sentinels.
func (s *Sentinels) Crash(context.Context, string) (restart func(context.Context) error, _ error) {
	return slices.Concat(s.Servers, s.Sentinels).crash(s.awaitHealthy), nil
}

// Close kills the servers and the Sentinels, and removes their directories.
func (s *Sentinels) Close() error { return errors.Join(s.Sentinels.Close(), s.Servers.Close()) }
