package target

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/redisstreams"
)

type redisTarget struct {
	options redis.Options
	config  redisstreams.Config
}

func redisBroker(url string) (Broker, error) {
	options, config, err := redisstreams.ParseURL(url)
	if err != nil {
		return Broker{}, err
	}
	r := redisTarget{*options, config}
	return Broker{Open: r.open, OpenSubscriber: r.openSubscriber, CreateTopic: r.create, DeleteTopic: r.delete, Poison: oversize, Durability: r.durability}, nil
}

// client goes through dial, unless that is nil.
func (r redisTarget) client(dial Dial) *redis.Client {
	if dial == nil {
		return redis.NewClient(&r.options)
	}
	r.options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil || r.options.TLSConfig == nil {
			return conn, err
		}
		settings := r.options.TLSConfig.Clone()
		if settings.ServerName == "" {
			settings.ServerName, _, _ = net.SplitHostPort(address) // It has just been dialled.
		}
		return tls.Client(conn, settings), nil
	}
	return redis.NewClient(&r.options)
}

type (
	redisPublisher struct {
		transports.Transport
		io.Closer
	}
	redisSubscriber struct {
		message.Subscriber
		client *redis.Client
	}
)

func (s redisSubscriber) Close() error { return errors.Join(s.Subscriber.Close(), s.client.Close()) }

func (r redisTarget) open(dial Dial) (transports.Transport, error) {
	client := r.client(dial)
	publisher, err := redisstreams.New(client, r.config)
	return unlessNil[transports.Transport](redisPublisher{publisher, client}, err)
}

func (r redisTarget) openSubscriber(dial Dial, topic string) (message.Subscriber, error) {
	client := r.client(dial)
	subscriber, err := redisstreams.NewSubscriber(client, r.config, consumerOf(topic))
	return unlessNil[message.Subscriber](redisSubscriber{subscriber, client}, err)
}

func (r redisTarget) create(ctx context.Context, topic string) error {
	client := r.client(nil)
	defer client.Close()
	return client.XGroupCreateMkStream(ctx, topic, topic, "0").Err()
}

func (r redisTarget) delete(ctx context.Context, topic string) error {
	client := r.client(nil)
	defer client.Close()
	return client.Del(ctx, topic, topic+":outbox-reader:"+topic).Err()
}

func (r redisTarget) durability(ctx context.Context, _ string) (Durability, error) {
	client := r.client(nil)
	defer client.Close()
	settings, err := client.ConfigGet(ctx, "append*").Result()
	found := Durability{Promise: "not synced; on one node", Settings: fmt.Sprintf("appendonly %s, appendfsync %s", settings["appendonly"], settings["appendfsync"])}
	switch {
	case err == nil && settings["appendonly"] == "":
		err = errors.New("the server does not show appendonly")
	case settings["appendonly"] != "yes":
		found.Promise = "only in memory"
	case settings["appendfsync"] == "always":
		found.Promise = synced
	}
	return found, err
}
