package kafka

import (
	"container/list"
	"sync"
)

// unfinishedOffsets holds the offsets of one partition's records that have been read and not acknowledged, lowest first.
// It keeps nothing of a finished record, so it does not grow while records finish behind one that is stuck. It does not
// count on offsets being consecutive, since compaction and transactions leave gaps. It is safe for concurrent use.
type unfinishedOffsets struct {
	mu      sync.Mutex
	offsets list.List
	// next follows the last offset that was added.
	next int64
}

// add takes the partition's next record, and returns its place for finish.
func (u *unfinishedOffsets) add(offset int64) *list.Element {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.next = offset + 1
	return u.offsets.PushBack(offset)
}

// finish forgets a record, and returns the offset at which the partition's next owner would have to start.
func (u *unfinishedOffsets) finish(place *list.Element) int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.offsets.Remove(place)
	if lowest := u.offsets.Front(); lowest != nil {
		return lowest.Value.(int64)
	}
	return u.next
}
