package redisstreams

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// maxCounted is about how many entries are read in order to count them, where Redis does not know a group's lag.
const maxCounted = 1000

// Lag implements [transports.LagReader]. It counts the entries that the consumer's group has not read, and those that it
// has not acknowledged. A consumer that has never run is owed the whole stream, and a missing stream gives zero.
//
// Redis does not know the first number before version 7, or after an XDEL among the unread entries. Lag then counts up to
// about 1,000 entries or 4 MiB, and estimates the rest from the times in their ids.
func (s *Subscriber) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	return readLag(ctx, s.deployment, consumer, topic)
}

// Lag implements [transports.LagReader], as [Subscriber.Lag] does.
func (p *Publisher) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	return readLag(ctx, p.deployment, consumer, topic)
}

func readLag(ctx context.Context, deployment *redisconn.Deployment, consumer, topic string) (int64, error) {
	var lag int64
	// A caller's own client may ignore ctx, so the commands run in the background.
	err := outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		return readError(topic, deployment.Use(ctx, func(client redis.UniversalClient) (err error) {
			lag, err = group{client: client, stream: topic, name: consumer}.lag(ctx)
			return err
		}))
	})
	if err != nil {
		return 0, err
	}
	return lag, nil
}

func (g group) lag(ctx context.Context) (int64, error) {
	groups, err := g.client.XInfoGroups(ctx, g.stream).Result()
	if redis.HasErrorPrefix(err, "no such key") {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	stream, err := g.client.XInfoStream(ctx, g.stream).Result()
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(groups, func(info redis.XInfoGroup) bool { return info.Name == g.name })
	if i < 0 {
		return stream.Length, nil
	}
	info := groups[i]
	unread := info.Lag
	switch lastRead := parseID(info.LastDeliveredID); {
	case lastRead.compare(parseID(stream.FirstEntry.ID)) < 0:
		unread = stream.Length // Some versions of Redis count the entries that were trimmed unread.
	case lastRead.compare(parseID(stream.LastEntry.ID)) >= 0:
		unread = 0
	case unread <= 0: // go-redis gives -1 for a lag that Redis does not know, and 0 for one that it does not send.
		unread, err = g.countAfter(ctx, info.LastDeliveredID, stream)
	}
	return unread + info.Pending, err
}

// countAfter counts the stream's entries after an id. Past maxCounted entries or readBytes, it takes the remaining
// ones to have arrived at the stream's average rate.
func (g group) countAfter(ctx context.Context, id string, stream *redis.XInfoStream) (counted int64, _ error) {
	size := newReadSize(readAheadCount)
	for bytes := 0; counted < maxCounted && bytes < readBytes; {
		entries, err := g.client.XRangeN(ctx, g.stream, "("+id, stream.LastEntry.ID, size.count).Result()
		if err != nil || len(entries) == 0 {
			return counted, err
		}
		size.adjust(entries)
		for _, entry := range entries {
			id = entry.ID
			counted++
			bytes += sizeOf(entry)
		}
	}
	first, last := parseID(stream.FirstEntry.ID).milliseconds, parseID(stream.LastEntry.ID).milliseconds
	shareLeft := float64(last-parseID(id).milliseconds) / float64(max(1, last-first))
	return min(stream.Length, counted+int64(shareLeft*float64(stream.Length))), nil
}
