package kafkatest

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/internal/testing/servers"
)

const clusterSize = 3

// Cluster is three nodes. Each topic is on all of them, and a write succeeds only while two of them are in sync.
type Cluster []*Server

// StartCluster starts the nodes. Settings are lines of server.properties.
func StartCluster(ctx context.Context, settings ...string) (cluster Cluster, _ error) {
	for id := range clusterSize {
		cluster = append(cluster, &Server{id: id})
		if err := cluster[id].reservePorts(ctx); err != nil {
			return nil, err
		}
	}
	replicated := []string{"default.replication.factor=3", "offsets.topic.replication.factor=3", "min.insync.replicas=2"}
	settings = append(replicated, settings...)
	var starting errgroup.Group // The nodes start together, since none is ready before a majority runs.
	for _, node := range cluster {
		starting.Go(func() error { return node.start(ctx, cluster, settings) })
	}
	err := starting.Wait()
	if err == nil {
		err = cluster.await(ctx, func(client sarama.Client) bool { return len(client.Brokers()) == clusterSize })
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return cluster, nil
}

func (c Cluster) addresses() (all []string) {
	for _, node := range c {
		all = append(all, node.Address())
	}
	return all
}

// URL names every node.
func (c Cluster) URL() string { return "kafka://" + strings.Join(c.addresses(), ",") }

// await waits until the condition holds. Each try has a new client, since a client caches the cluster's metadata.
func (c Cluster) await(ctx context.Context, holds func(sarama.Client) bool) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		client, err := sarama.NewClient(c.addresses(), sarama.NewConfig())
		if err != nil {
			return struct{}{}, err
		}
		defer client.Close()
		if !holds(client) {
			err = errors.New("the Kafka cluster did not become whole")
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)), backoff.WithMaxElapsedTime(servers.StartTimeout))
	return err
}

// CrashLeader kills the leader of a topic's first partition, once all its replicas are in sync.
func (c Cluster) CrashLeader(ctx context.Context, topic string) (restart func(context.Context) error, err error) {
	var leader *sarama.Broker
	err = c.await(ctx, func(client sarama.Client) bool {
		partitions, _ := client.Partitions(topic) // An error leaves a replica or the leader missing, so the wait goes on.
		for _, partition := range partitions {
			if inSync, _ := client.InSyncReplicas(topic, partition); len(inSync) < clusterSize {
				return false
			}
		}
		leader, _ = client.Leader(topic, 0)
		return leader != nil
	})
	if err != nil {
		return nil, err
	}
	return c[leader.ID()].Crash(ctx, topic)
}

// Close kills the nodes and removes their directories.
func (c Cluster) Close() (err error) {
	for _, node := range c {
		if node.Process != nil {
			err = errors.Join(err, node.Close())
		}
	}
	return err
}
