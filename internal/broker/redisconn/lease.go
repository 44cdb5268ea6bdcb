package redisconn

import "github.com/redis/go-redis/v9"

// LeaseKey names the key that picks which of a consumer's processes reads a stream. In a Cluster
// a hash tag puts it in the stream's slot, so that reading depends on no other shard.
func LeaseKey(client redis.UniversalClient, stream, consumer string) string {
	key := stream + ":outbox-reader:" + consumer
	if _, isCluster := client.(*redis.ClusterClient); isCluster {
		key += "{" + stream + "}"
	}
	return key
}
