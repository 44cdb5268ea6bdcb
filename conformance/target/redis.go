package target

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/redisstreams"
)

type redisTarget struct {
	rawURL string
	redisServers
}

// redisServers is the Redis behind a broker.
type redisServers struct {
	url redisconn.URL
}

func redisBroker(url string) (Broker, error) {
	parsed, err := redisconn.ParseURL(url)
	if err != nil {
		return Broker{}, err
	}
	r := redisTarget{url, redisServers{parsed}}
	return Broker{
		Open: func(dial Dial) (transports.Transport, error) {
			return asInterface[transports.Transport](redisstreams.Dialer(dial).Open(url))
		},
		OpenSubscriber: withoutConcurrency(r.openSubscriber), OpenConcurrentSubscriber: r.openSubscriber,
		CreateTopic: r.create, DeleteTopic: r.delete, Poison: oversize, Durability: r.durability,
	}, nil
}

func (r redisTarget) openSubscriber(dial Dial, topic string, concurrency int) (message.Subscriber, error) {
	return asInterface[message.Subscriber](redisstreams.Dialer(dial).OpenSubscriber(r.rawURL, consumerOf(topic, concurrency)))
}

// withClient connects for a single call, past any injected fault.
func (r redisServers) withClient(ctx context.Context, use func(redis.UniversalClient) error) error {
	deployment := redisconn.Open(r.url, nil)
	defer deployment.Close()
	if err := deployment.Use(ctx, use); err != nil {
		return redisconn.Explain(err)
	}
	return nil
}

func (r redisTarget) create(ctx context.Context, topic string) error {
	return r.withClient(ctx, func(client redis.UniversalClient) error {
		return client.XGroupCreateMkStream(ctx, topic, topic, "0").Err()
	})
}

func (r redisTarget) delete(ctx context.Context, topic string) error {
	return r.withClient(ctx, func(client redis.UniversalClient) error {
		return client.Del(ctx, topic, redisconn.LeaseKey(client, topic, topic)).Err()
	})
}

// durability reads the persistence settings of the node that holds a key, and adds whether
// the URL makes each publish wait for the disk (wait_disk) or for replicas (wait_replicas).
func (r redisServers) durability(ctx context.Context, key string) (Durability, error) {
	var settings map[string]string
	err := r.withClient(ctx, func(client redis.UniversalClient) (err error) {
		if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
			if client, err = cluster.MasterForKey(ctx, key); err != nil {
				return err
			}
		}
		settings, err = client.ConfigGet(ctx, "append*").Result()
		return err
	})
	found := Durability{
		Promise:  "not synced",
		Settings: fmt.Sprintf("appendonly %s, appendfsync %s", settings["appendonly"], settings["appendfsync"]),
	}
	switch {
	case err == nil && settings["appendonly"] == "":
		err = errors.New("the server does not show appendonly")
	case settings["appendonly"] != "yes":
		found.Promise = "only in memory"
	case settings["appendfsync"] == "always" || r.url.WaitDisk:
		found.Promise = synced
	case r.url.WaitReplicas == 0:
		found.Promise += "; on one node"
	}
	if r.url.WaitDisk {
		found.Settings += ", wait_disk"
	}
	if r.url.WaitReplicas > 0 {
		found.Promise += fmt.Sprintf("; on %d nodes", 1+r.url.WaitReplicas)
		found.Settings += fmt.Sprintf(", wait_replicas %d", r.url.WaitReplicas)
	}
	return found, err
}
