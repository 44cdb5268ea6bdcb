package redisstreams

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis keeps a pending list for each member of a consumer group: the entries that the member has read and not
// acknowledged. With a member for each process, a dead process's entries would wait in its list while another process
// read newer ones, out of order. So all processes read as one member, and deliver only from the head of its list:
//
//  1. XREADGROUP with the id 0 returns the oldest pending entries. They are delivered in order, and then acknowledged.
//  2. Only when none is pending, XREADGROUP with the id > adds new entries to the list. Its reply is ignored, and step
//     1 reads the same entries.
//
// Say that process A has had acks for the entries 1 and 2 out of 1, 2 and 3, and dies before its XACK. Process B starts
// at step 1, and delivers 1, 2 and 3 before any newer entry. The same holds after a lost reply, and after a read by a
// process that had lost its turn to read (a lease, which one process holds at a time): entries can be repeated, but
// none is overtaken or left behind.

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
	_, err := withTimeout(ctx, func(ctx context.Context) (string, error) {
		return g.client.XGroupCreateMkStream(ctx, g.stream, g.name, "0").Result()
	})
	if redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil
	}
	return err
}

// read passes entries to deliver, in order, until ctx ends or a command fails. deliver reports whether the handler
// acknowledged the entry. read makes the group if it is missing. After each read of the pending list it calls
// markHealthy, to tell the caller that the server answers.
func (g group) read(ctx context.Context, markHealthy func(), deliver func(redis.XMessage) bool) error {
	err := g.claimFromOthers(ctx)
	if redis.HasErrorPrefix(err, "NOGROUP") {
		err = g.create(ctx)
	}
	for err == nil && ctx.Err() == nil {
		var pending []redis.XMessage
		if pending, err = g.fetch(ctx, "0"); err != nil {
			break
		}
		markHealthy()
		if len(pending) == 0 {
			_, err = g.fetch(ctx, ">") // This adds new entries to the pending list, where the next round reads them.
		} else {
			err = g.deliverAndAck(ctx, pending, deliver)
		}
	}
	return err
}

// claimFromOthers moves to sharedMember all the entries that are pending for members of other names. Watermill's own
// subscriber reads under such names, and may have left entries behind.
func (g group) claimFromOthers(ctx context.Context) (err error) {
	const start = "0-0" // XAUTOCLAIM also returns this cursor when it has reached the end.
	cursor := start
	for {
		cursor, err = withTimeout(ctx, func(ctx context.Context) (string, error) {
			args := &redis.XAutoClaimArgs{Stream: g.stream, Group: g.name, Consumer: sharedMember, Start: cursor}
			_, next, err := g.client.XAutoClaimJustID(ctx, args).Result()
			return next, err
		})
		if err != nil || cursor == start {
			return err
		}
	}
}

// fetch reads pending entries if from is "0", and waits for new entries if from is ">".
//
// It sets BLOCK in both cases. The server ignores BLOCK for pending entries, but it makes go-redis allow ten seconds
// for the reply, which may be large, instead of the client's ReadTimeout.
func (g group) fetch(ctx context.Context, from string) ([]redis.XMessage, error) {
	return entriesOf(withTimeout(ctx, func(ctx context.Context) ([]redis.XStream, error) {
		return g.client.XReadGroup(ctx, &redis.XReadGroupArgs{
			Group: g.name, Consumer: sharedMember, Streams: []string{g.stream, from}, Count: readCount, Block: readBlock,
		}).Result()
	}))
}

// deliverAndAck delivers entries until one is not acknowledged by the handler, and then acknowledges those before it to
// the server, even if ctx has ended. It sends one XACK for all of them, since each XACK may cost the server a sync to
// disk.
func (g group) deliverAndAck(ctx context.Context, entries []redis.XMessage, deliver func(redis.XMessage) bool) error {
	var done []string
	for _, entry := range entries {
		// A pending entry that has been trimmed from the stream has no fields left. It is acknowledged without a delivery.
		if len(entry.Values) > 0 && !deliver(entry) {
			break
		}
		done = append(done, entry.ID)
	}
	if len(done) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	return g.client.XAck(ctx, g.stream, g.name, done...).Err()
}
