package rabbitmqtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"regexp"
	"slices"
)

const clusterSize = 3

// Cluster is three RabbitMQ nodes that share one Erlang port mapper.
type Cluster []*Server

// StartCluster starts the nodes and joins them. Settings are lines of rabbitmq.conf.
func StartCluster(ctx context.Context, settings ...string) (Cluster, error) {
	first, err := Start(ctx, settings...)
	if err != nil {
		return nil, err
	}
	cluster := Cluster{first}
	for len(cluster) < clusterSize && err == nil {
		var node *Server
		if node, err = startRabbitMQ(ctx, first, len(cluster)+1, settings); err == nil {
			cluster = append(cluster, node)
			err = errors.Join(
				node.Control(ctx, "stop_app"),
				node.Control(ctx, "join_cluster", first.node),
				node.Control(ctx, "start_app"),
			)
		}
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return cluster, nil
}

// Balance connects to any node that is up, as a load balancer does.
func (c Cluster) Balance(
	ctx context.Context, dial func(context.Context, string, string) (net.Conn, error),
) (conn net.Conn, err error) {
	for _, i := range rand.Perm(len(c)) {
		if conn, err = dial(ctx, "tcp", c[i].Address()); err == nil {
			break
		}
	}
	return conn, err
}

// Leader returns the node that leads a quorum queue, which must have a member on every node.
func (c Cluster) Leader(ctx context.Context, queue string) (*Server, error) {
	rabbitmqctl := filepath.Join(c[0].scripts, "rabbitmqctl")
	output, err := c[0].Command(ctx, rabbitmqctl, "list_queues", "name", "leader", "online").CombinedOutput()
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(queue) + `\s+(\S+)\s+\[\S+, ?\S+, ?\S+\]`).FindSubmatch(output)
	if err == nil && found != nil {
		if i := slices.IndexFunc(c, func(node *Server) bool { return node.node == string(found[1]) }); i >= 0 {
			return c[i], nil
		}
	}
	return nil, errors.Join(err, fmt.Errorf("queue %s has no leader, or not all its members:\n%s", queue, output))
}

// Close kills the nodes and removes their directories.
func (c Cluster) Close() (err error) {
	for _, node := range slices.Backward(c) {
		err = errors.Join(err, node.Close())
	}
	return err
}
