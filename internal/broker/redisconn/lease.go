package redisconn

import "github.com/redis/go-redis/v9"

// LeaseKey returns the key of the lease that decides which of a consumer's processes reads a stream. In a Cluster the
// key ends in a hash tag that puts it in the stream's slot, so that reading a stream depends on no other shard.
func LeaseKey(client redis.UniversalClient, stream, consumer string) string {
	key := stream + ":outbox-reader:" + consumer
	if _, isCluster := client.(*redis.ClusterClient); isCluster {
		key += "{" + stream + "}"
	}
	return key
}
