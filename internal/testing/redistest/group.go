package redistest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/testing/servers"
)

// clusterSize is the number of a Cluster's shards, of Sentinels, and of the servers that Sentinels monitor.
const clusterSize = 3

// Group is several servers that work together.
type Group []*Server

// Hosts returns the servers' addresses joined by commas, for the host part of a URL.
func (g Group) Hosts() string {
	var addresses []string
	for _, server := range g {
		addresses = append(addresses, server.Address())
	}
	return strings.Join(addresses, ",")
}

// At returns the server with this address, or nil.
func (g Group) At(address string) *Server {
	for _, server := range g {
		if server.Address() == address {
			return server
		}
	}
	return nil
}

// Close kills the servers and removes their directories.
func (g Group) Close() (err error) {
	for _, server := range g {
		err = errors.Join(err, server.Close())
	}
	return err
}

// crash kills every server. The function that it returns starts the servers again in their order, and then calls
// awaitHealthy.
func (g Group) crash(awaitHealthy func(context.Context) error) (restart func(context.Context) error) {
	for _, server := range g {
		server.Kill()
	}
	return func(ctx context.Context) error {
		for _, server := range g {
			if err := server.Start(ctx); err != nil {
				return err
			}
		}
		return awaitHealthy(ctx)
	}
}

// await waits until a check passes on every server in one round.
func (g Group) await(ctx context.Context, check func(*redis.Client) error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		for _, server := range g {
			client := server.Client()
			if err := errors.Join(check(client), client.Close()); err != nil {
				return struct{}{}, fmt.Errorf("%s: %w", server.Address(), err)
			}
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(servers.StartTimeout))
	return err
}

// AwaitReplicas waits until each primary has this many replicas online, and each replica follows a primary.
func (g Group) AwaitReplicas(ctx context.Context, replicas int) error {
	return g.await(ctx, func(client *redis.Client) error {
		info, err := client.Info(ctx, "replication").Result()
		hasAllReplicas := strings.Contains(info, "role:master") && strings.Count(info, "state=online") == replicas
		if err == nil && !hasAllReplicas && !strings.Contains(info, "master_link_status:up") {
			err = fmt.Errorf("replication is not whole:\n%s", info)
		}
		return err
	})
}
