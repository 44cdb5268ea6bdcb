package redisstreams

import (
	"cmp"
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// Redis keeps a pending list for each member of a consumer group: the entries that the member has read and not
// acknowledged. With a member for each process, a dead process's entries would wait in its list while another process
// read newer ones, out of order. So all processes read as one member, and deliver only from its list:
//
//  1. XREADGROUP with a cursor, which starts at 0, returns the next pending entries. They go to the dispatcher in
//     order, and the cursor moves past them. Each is acknowledged once it has been handled.
//  2. Only when none is pending past the cursor, XREADGROUP with the id > adds new entries to the list. They are not
//     delivered from its reply: step 1 reads them again.
//
// Say that process A reads the entries a1, b1 and a2, of the keys a and b. It acknowledges b1, and dies while a1 is in
// hand. Process B, whatever its concurrency, starts at step 1, and delivers a1 and a2 before any newer entry of their
// key. The same holds after a lost reply, and after a read by a process that had lost its turn to read: entries can be
// repeated, but none is overtaken or left behind.

// errRewound ends a reader whose cursor would pass over entries that the group is giving out again.
var errRewound = errors.New("the consumer group has gone back in the stream, as after XGROUP SETID or a failover")

// reader feeds a dispatcher from a consumer group, for as long as its process holds the lease.
type reader struct {
	group      group
	dispatcher *delivery.Dispatcher
	unmarshal  func(redis.XMessage) *message.Message
	// markHealthy is called after each read of the pending list.
	markHealthy func()
}

// run reads until ctx ends or a command fails. It then takes the unhandled messages back, and acknowledges the handled
// ones. It makes the group if that is missing.
func (r reader) run(ctx context.Context) error {
	err := r.group.claimFromOthers(ctx)
	if redis.HasErrorPrefix(err, "NOGROUP") {
		err = r.group.create(ctx)
	}
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	feed, handled := r.dispatcher.NewFeed(ctx), &acks{group: r.group}
	tasks.Go(func() error { return handled.sendRegularly(ctx) })
	tasks.Go(func() error { return r.fill(ctx, feed, handled) })
	err = tasks.Wait()
	feed.Close()
	_, ackErr := handled.send(ctx)
	return cmp.Or(err, ackErr)
}

// fill adds the group's entries to feed, in order, until ctx ends or a command fails.
func (r reader) fill(ctx context.Context, feed *delivery.Feed, handled *acks) error {
	size := newReadSize(readCount)
	if r.dispatcher.ReadsAhead() {
		size = newReadSize(readAheadCount)
	}
	cursor, taken := beforeFirstID, 0
	for ctx.Err() == nil {
		acknowledged, err := handled.send(ctx)
		if err != nil {
			return err
		}
		if acknowledged == taken {
			// Nothing is in hand, so this repeats nothing. It finds the entries whose XACK a failover has undone.
			cursor = beforeFirstID
		}
		pending, err := r.group.fetch(ctx, cursor, size.count)
		if err != nil {
			return err
		}
		r.markHealthy()
		if len(pending) == 0 {
			added, err := r.group.fetch(ctx, ">", size.count)
			if err != nil {
				return err
			}
			if len(added) > 0 && parseID(added[0].ID).compare(parseID(cursor)) <= 0 {
				return errRewound
			}
			continue
		}
		size.adjust(pending)
		for _, entry := range pending {
			id := entry.ID // The function below must not keep the whole entry in memory.
			if len(entry.Values) == 0 {
				handled.note(id) // An entry that has been trimmed from the stream has no fields left to deliver.
			} else if !feed.Add(r.unmarshal(entry), func() { handled.note(id) }) {
				return nil
			}
			cursor = id
			taken++
		}
	}
	return nil
}
