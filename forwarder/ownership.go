package forwarder

import "github.com/outbox/outbox/internal/driver"

// ownership tracks the shards that a relay owns. A shard is one of 64 groups of events, which the running relays
// share out. The events of an active shard are read and sent. When more relays join, the shards beyond this
// relay's fair share become surplus: nothing more is read or sent for them, and each is handed over once its
// published events have been recorded as such in the store, so that its next owner does not send those again.
type ownership struct {
	activeShards, surplusShards driver.Shards
}

// update applies a share, which the store returns whenever the relay renews its claim on its shards: the shards that the relay
// owns, and how many it should own. It returns the shards that the relay has gained, and those that have become surplus.
func (o *ownership) update(share driver.Share) (gained, shed driver.Shards) {
	gained = share.Owned &^ (o.activeShards | o.surplusShards)
	o.activeShards |= gained
	for shard := range o.activeShards.All() {
		if o.activeShards.Len() <= share.Fair {
			break
		}
		o.activeShards &^= driver.Only(shard)
		shed |= driver.Only(shard)
	}
	o.surplusShards |= shed
	return gained, shed
}

func (o *ownership) active() driver.Shards { return o.activeShards }

func (o *ownership) surplus() driver.Shards { return o.surplusShards }

// takeSurplus returns the surplus shards that are not in busy, the shards that still have events in memory,
// and forgets them. The caller must hand them over, or else end the relay's session with the store, which
// frees all its shards. Otherwise no relay would read them.
func (o *ownership) takeSurplus(busy driver.Shards) driver.Shards {
	idle := o.surplusShards &^ busy
	o.surplusShards &^= idle
	return idle
}
