package driver

import (
	"iter"
	"math/bits"
)

// ShardCount is the number of shards that aggregate ids hash to, and so the most relays that can
// work at once, since only one relay at a time publishes a shard's events.
const ShardCount = 64

// Shards is a set of shard numbers, one bit each.
type Shards uint64

// Only returns the set with one shard.
func Only(shard int) Shards { return 1 << shard }

// Has reports whether the set contains the shard.
func (s Shards) Has(shard int) bool { return s&Only(shard) != 0 }

// Len returns the number of shards in the set.
func (s Shards) Len() int { return bits.OnesCount64(uint64(s)) }

// All yields the shards in rising order.
func (s Shards) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := uint64(s); rest != 0 && yield(bits.TrailingZeros64(rest)); {
			rest &= rest - 1
		}
	}
}
