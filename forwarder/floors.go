package forwarder

// How floors work.
//
// A scan, a read of the outbox table in order of sequence number, starts after a number called the floor.
// Starting at the head of the table would get slow, because deleted rows linger there. Starting after the
// last row read would lose events, because transactions do not commit in the order in which they drew their
// numbers. So each page that the store returns says how far the floor may go: up to a number at or below
// which nothing new can appear. (Each database's driver finds that number in its own way.)
//
// For example, writers have drawn 11, 12 and 13, and the writer of 12 has not committed yet. A scan from 10
// returns 11 and 13, with a floor of 11. The next scan starts after 11, and is told to skip 13, which the
// relay has in memory already. Once 12 is committed, a scan returns it, and the floor can rise to 13.
//
// A floor goes back in three cases. Each shard, one of 64 groups of events that relays share out, has its own floor,
// which starts again from 0 when the relay gains the shard. When the broker refuses a topic, the relay drops that
// topic's events from memory, and the topic's floor goes back to before them. And if a writer stays open for very long,
// the store lets the floors pass the writer's numbers, and has the relay lower the floors again when the writer ends.

import (
	"math"

	"github.com/outbox/outbox/internal/driver"
)

// floors holds the floor of each shard.
type floors [driver.ShardCount]int64

// rewind lowers the floors of the shards to a sequence, and leaves alone those that are lower already.
func (f *floors) rewind(shards driver.Shards, to int64) {
	for shard := range shards.All() {
		f[shard] = min(f[shard], to)
	}
}

// advance raises the floors of the shards to a sequence, and leaves alone those that are higher already.
func (f *floors) advance(shards driver.Shards, to int64) {
	for shard := range shards.All() {
		f[shard] = max(f[shard], to)
	}
}

// lowest returns the floor from which one scan covers all of the shards.
func (f *floors) lowest(shards driver.Shards) int64 {
	lowest := int64(math.MaxInt64)
	for shard := range shards.All() {
		lowest = min(lowest, f[shard])
	}
	return lowest
}

// hasReached reports whether none of the shards is behind its floor in other.
func (f *floors) hasReached(other *floors, shards driver.Shards) bool {
	for shard := range shards.All() {
		if f[shard] < other[shard] {
			return false
		}
	}
	return true
}

// groups splits shards into sets with equal floors, lowest first. Each set gets a scan of its own, so that shards
// which the relay has just gained can catch up without delaying the rest.
func (f *floors) groups(shards driver.Shards) (groups []driver.Shards) {
	for shards != 0 {
		floor := f.lowest(shards)
		var group driver.Shards
		for shard := range shards.All() {
			if f[shard] == floor {
				group |= driver.Only(shard)
			}
		}
		groups = append(groups, group)
		shards &^= group
	}
	return groups
}
