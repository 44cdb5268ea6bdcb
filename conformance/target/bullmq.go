package target

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/bullqueue"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/bullmq"
)

// jobsPerCall is how many jobs are read or deleted in one round trip.
const jobsPerCall = 1000

type bullTarget struct {
	redisServers
	queues    bullqueue.URL
	bookmarks bookmarks
}

func bullBroker(url string) (Broker, error) {
	parsed, err := bullqueue.ParseURL(url)
	if err != nil {
		return Broker{}, err
	}
	if parsed.Options.Priority != 0 {
		return Broker{}, errors.New("a trial reads the jobs that have no priority; leave priority out of the URL")
	}
	b := &bullTarget{redisServers: redisServers{parsed.Redis}, queues: parsed}
	return Broker{
		Open: func(dial Dial) (transports.Transport, error) {
			return asInterface[transports.Transport](bullmq.Dialer(dial).Open(url))
		},
		OpenSubscriber: b.openReader, DeleteTopic: b.delete, Poison: oversize,
		CreateTopic: func(context.Context, string) error { return nil }, // A queue exists once it has a job.
		Durability: func(ctx context.Context, queue string) (Durability, error) {
			return b.durability(ctx, parsed.Key(queue, "wait"))
		},
	}, nil
}

func (b *bullTarget) openReader(dial Dial, _ string) (message.Subscriber, error) {
	deployment := redisconn.Open(b.url, dial)
	read := func(ctx context.Context, queue string, position int) (messages []*message.Message, _ error) {
		err := deployment.Use(ctx, func(client redis.UniversalClient) (err error) {
			messages, err = b.read(ctx, client, queue, int64(position))
			return err
		})
		return messages, err
	}
	return newStoredReader(read, &b.bookmarks, deployment.Close), nil
}

// read returns waiting jobs as a worker would take them, from the list's right end. If there are none, it waits as a worker does.
func (b *bullTarget) read(
	ctx context.Context, client redis.UniversalClient, queue string, position int64,
) ([]*message.Message, error) {
	ids, err := client.LRange(ctx, b.queues.Key(queue, "wait"), -position-jobsPerCall, -position-1).Result()
	if err == nil && len(ids) == 0 {
		if err = client.BZPopMin(ctx, time.Second, b.queues.Key(queue, "marker")).Err(); errors.Is(err, redis.Nil) {
			err = nil
		}
	}
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	slices.Reverse(ids)
	pipeline, hashes := client.Pipeline(), make([]*redis.MapStringStringCmd, len(ids))
	for i, id := range ids {
		hashes[i] = pipeline.HGetAll(ctx, b.queues.Key(queue, id))
	}
	if _, err := pipeline.Exec(ctx); err != nil {
		return nil, err
	}
	messages := make([]*message.Message, len(ids))
	for i, id := range ids {
		job := bullqueue.Job{ID: id, Data: []byte(hashes[i].Val()["data"]), Options: []byte(hashes[i].Val()["opts"])}
		if messages[i], err = job.Message(); err != nil {
			return nil, err
		}
	}
	return messages, nil
}

func (b *bullTarget) delete(ctx context.Context, queue string) error {
	b.bookmarks.byTopic.Delete(queue)
	return b.withClient(ctx, func(client redis.UniversalClient) error {
		ids, err := client.LRange(ctx, b.queues.Key(queue, "wait"), 0, -1).Result()
		if err != nil {
			return err
		}
		for names := range slices.Chunk(append(ids, "wait", "meta", "marker", "events"), jobsPerCall) {
			for i, name := range names {
				names[i] = b.queues.Key(queue, name)
			}
			if err := client.Unlink(ctx, names...).Err(); err != nil {
				return err
			}
		}
		return nil
	})
}
