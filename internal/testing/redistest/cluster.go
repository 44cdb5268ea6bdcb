package redistest

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/testing/servers"
)

// Cluster is a Redis Cluster of three shards, with a third of the hash slots each. The first three nodes start as the primaries.
type Cluster struct {
	Group
	replicas int
}

// ClusterWith returns a function that starts a Cluster with this many replicas for each
// primary. Its settings are lines of redis.conf.
func ClusterWith(replicas int) func(ctx context.Context, settings ...string) (*Cluster, error) {
	return func(ctx context.Context, settings ...string) (*Cluster, error) {
		cluster := &Cluster{replicas: replicas}
		if err := cluster.start(ctx, settings); err != nil {
			return nil, errors.Join(err, cluster.Close())
		}
		return cluster, nil
	}
}

func (c *Cluster) start(ctx context.Context, settings []string) error {
	const slots = 16384
	busPorts := make([]int, clusterSize*(1+c.replicas))
	for i := range busPorts {
		if err := servers.ReservePorts(ctx, &busPorts[i]); err != nil {
			return err
		}
		node, err := Start(ctx, append([]string{
			"cluster-enabled yes", fmt.Sprint("cluster-port ", busPorts[i]), "cluster-announce-ip " + servers.Loopback,
			"cluster-node-timeout 2000", "cluster-replica-validity-factor 0", "cluster-allow-replica-migration no",
			"repl-ping-replica-period 1", // CLUSTER SLOTS lists a replica only once its primary has sent it something.
		}, settings...)...)
		if err != nil {
			return err
		}
		c.Group = append(c.Group, node)
		client := node.Client()
		if i < clusterSize {
			err = errors.Join(client.Do(ctx, "cluster", "set-config-epoch", i+1).Err(),
				client.ClusterAddSlotsRange(ctx, i*slots/clusterSize, (i+1)*slots/clusterSize-1).Err())
		}
		for j, other := range c.Group[:i] {
			err = errors.Join(err, client.Do(ctx, "cluster", "meet", servers.Loopback, other.port, busPorts[j]).Err())
		}
		if err := errors.Join(err, client.Close()); err != nil {
			return err
		}
	}
	for i := clusterSize; i < len(c.Group); i++ {
		primary := c.Group[i%clusterSize].Client()
		id, err := primary.ClusterMyID(ctx).Result()
		if err = errors.Join(err, primary.Close()); err == nil {
			replicate := func(client *redis.Client) error { return client.ClusterReplicate(ctx, id).Err() }
			err = c.Group[i:i+1].await(ctx, replicate)
		}
		if err != nil {
			return err
		}
	}
	return c.awaitHealthy(ctx)
}

// awaitHealthy waits until every node knows every other in its role, and suspects none.
func (c *Cluster) awaitHealthy(ctx context.Context) error {
	if err := c.AwaitReplicas(ctx, c.replicas); err != nil {
		return err
	}
	return c.await(ctx, func(client *redis.Client) error {
		nodes, state := client.ClusterNodes(ctx).Val(), client.ClusterInfo(ctx).Val()
		if strings.Count(nodes, "master") != clusterSize || strings.Count(nodes, "slave") != clusterSize*c.replicas ||
			strings.Contains(nodes, "fail") || !strings.Contains(state, "cluster_state:ok") ||
			!strings.Contains(state, "cluster_slots_ok:16384") {
			return fmt.Errorf("the Cluster is not whole:\n%s", nodes)
		}
		return nil
	})
}

// URL names only the first node, from which a client discovers the others.
func (c *Cluster) URL() string { return c.Group[0].URL() }

// PrimaryOf returns the node that takes a key's writes. All nodes must be running.
func (c *Cluster) PrimaryOf(ctx context.Context, key string) (*Server, error) {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Group[0].Address()}, Password: servers.Password})
	defer client.Close()
	node, err := client.MasterForKey(ctx, key)
	if err != nil {
		return nil, err
	}
	return c.At(node.Options().Addr), nil
}

// CrashPrimary kills the primary of a topic's stream. Restarting it waits until every node is back in its role.
func (c *Cluster) CrashPrimary(ctx context.Context, topic string) (restart func(context.Context) error, _ error) {
	primary, err := c.PrimaryOf(ctx, topic)
	if err != nil {
		return nil, err
	}
	return Group{primary}.crash(c.awaitHealthy), nil
}

// Crash kills every node.
func (c *Cluster) Crash(context.Context, string) (restart func(context.Context) error, _ error) {
	return c.crash(c.awaitHealthy), nil
}
