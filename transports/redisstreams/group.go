package redisstreams

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// sharedMember is every process's name in a group. They then share one list of pending
// entries, and read only from its head, so none can be overtaken or left behind: not
// after a crash, a lost reply, or a read by a process that had lost its lease.
const sharedMember = "outbox"

// parting is how long a subscription that is ending may take to tell the server.
const parting = 2 * time.Second

// group is one consumer's place in a stream.
type group struct {
	client       redis.UniversalClient
	stream, name string
}

func (g group) create(ctx context.Context) error {
	_, err := call(ctx, func(ctx context.Context) (string, error) {
		return g.client.XGroupCreateMkStream(ctx, g.stream, g.name, "0").Result()
	})
	if redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil
	}
	return err
}

// read passes entries to deliver, in order, until ctx ends or something fails.
func (g group) read(ctx context.Context, working func(), deliver func(redis.XMessage) bool) error {
	err := g.inherit(ctx)
	if redis.HasErrorPrefix(err, "NOGROUP") {
		err = g.create(ctx)
	}
	for err == nil && ctx.Err() == nil {
		var pending []redis.XMessage
		if pending, err = g.fetch(ctx, "0"); err != nil {
			break
		}
		working()
		if len(pending) == 0 {
			_, err = g.fetch(ctx, ">") // This makes new entries pending.
		} else {
			err = g.handOver(ctx, pending, deliver)
		}
	}
	return err
}

// inherit takes over what members of other names left pending, as Watermill's own subscriber does.
func (g group) inherit(ctx context.Context) (err error) {
	for from := "0-0"; ; {
		from, err = call(ctx, func(ctx context.Context) (string, error) {
			_, next, err := g.client.XAutoClaimJustID(ctx, &redis.XAutoClaimArgs{Stream: g.stream, Group: g.name, Consumer: sharedMember, Start: from}).Result()
			return next, err
		})
		if err != nil || from == "0-0" {
			return err
		}
	}
}

// fetch blocks only for new entries. The server ignores BLOCK for pending ones, but go-redis
// then allows the answer, which may be large, ten seconds instead of its ReadTimeout.
func (g group) fetch(ctx context.Context, from string) ([]redis.XMessage, error) {
	return entriesOf(call(ctx, func(ctx context.Context) ([]redis.XStream, error) {
		return g.client.XReadGroup(ctx, &redis.XReadGroupArgs{
			Group: g.name, Consumer: sharedMember, Streams: []string{g.stream, from}, Count: readCount, Block: readBlock,
		}).Result()
	}))
}

// handOver acknowledges entries together, since each acknowledgement may cost the server a sync.
func (g group) handOver(ctx context.Context, entries []redis.XMessage, deliver func(redis.XMessage) bool) error {
	var done []string
	for _, entry := range entries {
		// One that has been trimmed from the stream has no fields left.
		if len(entry.Values) > 0 && !deliver(entry) {
			break
		}
		done = append(done, entry.ID)
	}
	if len(done) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), parting)
	defer cancel()
	return g.client.XAck(ctx, g.stream, g.name, done...).Err()
}
