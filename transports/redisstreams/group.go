package redisstreams

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// sharedMember is the name under which every process reads in a group, so that they all share one pending list.
const sharedMember = "outbox"

// shutdownTimeout limits each command that must run even while a subscription is ending: acknowledging the entries that
// were handled, and giving up the turn to read.
const shutdownTimeout = 2 * time.Second

// group is the Redis consumer group that holds one consumer's place in a stream.
type group struct {
	client       redis.UniversalClient
	stream, name string
}

// create makes the stream and the group, which starts at the stream's first entry. A group that exists is left as it
// is.
func (g group) create(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, delivery.SetupTimeout)
	defer cancel()
	err := despiteMaxmemory(ctx, g.client, g.stream, g.client.XGroupCreateMkStream(ctx, g.stream, g.name, "0"))
	switch {
	case redis.HasErrorPrefix(err, "BUSYGROUP"):
		return nil
	case !redis.IsOOMError(err):
		return err
	}
	// This claims nothing, since no entry has been idle for so long. It fails if the group is missing.
	probe := &redis.XAutoClaimArgs{
		Stream: g.stream, Group: g.name, Consumer: sharedMember, Start: beforeFirstID, Count: 1, MinIdle: math.MaxInt64,
	}
	if probeErr := g.client.XAutoClaimJustID(ctx, probe).Err(); !redis.HasErrorPrefix(probeErr, "NOGROUP") {
		return probeErr
	}
	return fmt.Errorf("a new consumer starts on a full server only with Redis 7 and the permission +eval: %w", err)
}

// claimFromOthers moves to sharedMember all the entries that are pending for members of other names. Watermill's own
// subscriber reads under such names, and may have left entries behind.
func (g group) claimFromOthers(ctx context.Context) (err error) {
	cursor := beforeFirstID // XAUTOCLAIM also returns this cursor when it has reached the end.
	for {
		cursor, err = withTimeout(ctx, func(ctx context.Context) (string, error) {
			args := &redis.XAutoClaimArgs{Stream: g.stream, Group: g.name, Consumer: sharedMember, Start: cursor}
			_, next, err := g.client.XAutoClaimJustID(ctx, args).Result()
			return next, err
		})
		if err != nil || cursor == beforeFirstID {
			return err
		}
	}
}

// fetch reads up to count pending entries after the id from, or waits for new entries if from is ">".
//
// It sets BLOCK in both cases. The server ignores BLOCK for pending entries, but it makes go-redis allow ten seconds
// for the reply, which may be large, instead of the client's ReadTimeout.
func (g group) fetch(ctx context.Context, from string, count int64) ([]redis.XMessage, error) {
	return entriesOf(withTimeout(ctx, func(ctx context.Context) ([]redis.XStream, error) {
		return g.client.XReadGroup(ctx, &redis.XReadGroupArgs{
			Group: g.name, Consumer: sharedMember, Streams: []string{g.stream, from}, Count: count, Block: readBlock,
		}).Result()
	}))
}
