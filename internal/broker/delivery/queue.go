package delivery

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/retry"
)

// A KeyedQueue lets messages of different keys be handled at once, and each key's one after another.
//
// Say that a1, b1, a2 and c1 arrive in this order, and there are two slots. a1 and b1 are handled at once. When b1
// is done, c1 gets its slot, since a2 must wait for a1 however long that takes. If a1 fails, its key gives up
// the slot and backs off, and then a1 is tried again. Of the keys that are ready, the one whose message
// arrived first goes next, so that no message is starved and a broker's committed position keeps moving.
//
// With a batch size of 3 and one slot, the first batch would be a1, b1 and a2. A key is in one batch at a time.

// Item is a message in a [KeyedQueue].
type Item struct {
	// Ctx ends when the broker takes the message back. It is then dropped, and Finish is told so.
	//
	// The messages of one ordered source must share one cancellation. Contexts that are derived from it one by
	// one also end one by one, so a key's first message could be dropped while its second still seemed alive.
	Ctx     context.Context
	Message *message.Message
	// Finish is called once, when the message has been handled or is dropped. It must not block.
	Finish func(handled bool)

	// number is the item's place in the order of arrival.
	number    uint64
	arrivedAt time.Time
}

// Batching says how many messages are handled in one call. The zero value means one.
type Batching struct {
	Size int
	// Wait is how long a message waits for others to fill its batch.
	Wait time.Duration
}

// KeyedQueue is safe for concurrent use. It does not bound its length: see [window].
type KeyedQueue struct {
	slots    Slots
	batching Batching
	// handle reports whether the batch was handled. If it was not, it is tried again. It must return soon
	// after any item's context ends.
	handle func(batch []Item) bool
	// wake tells Run that a key has become ready, or has more messages.
	wake chan struct{}
	// watched has the contexts that were given to DropWhenTakenBack, until they end.
	watched sync.Map

	mu      sync.Mutex
	arrived uint64
	keys    map[keyName]*keyQueue
	// ready has the keys that have messages and are neither being handled nor backing off.
	ready         oldestFirst
	readyMessages int
}

// keyName is an aggregate id. A message without one is a key of its own, named by its place in the order of arrival.
type keyName struct {
	aggregateID string
	number      uint64
}

// keyQueue is the messages of one key, oldest first. Those that are being handled stay in it.
type keyQueue struct {
	name  keyName
	items []Item
	// taken is how many of the first items are in the batch that is being built or handled.
	taken int
	// isBusy is true while the key is being handled, or backs off.
	isBusy   bool
	failures int
}

// NewKeyedQueue returns a queue that handles nothing until [KeyedQueue.Run] is called.
func NewKeyedQueue(slots Slots, batching Batching, handle func(batch []Item) bool) *KeyedQueue {
	batching.Size = max(batching.Size, 1)
	return &KeyedQueue{
		slots: slots, batching: batching, handle: handle, wake: make(chan struct{}, 1), keys: map[keyName]*keyQueue{},
	}
}

// Add puts a message behind the others of its key.
func (q *KeyedQueue) Add(item Item) {
	name := keyName{aggregateID: item.Message.Metadata[outbox.HeaderAggregateID]}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.arrived++
	item.number, item.arrivedAt = q.arrived, time.Now()
	if name.aggregateID == "" {
		name.number = item.number
	}
	key := q.keys[name]
	if key == nil {
		q.keys[name] = &keyQueue{name: name, items: []Item{item}}
		q.makeReady(q.keys[name])
		return
	}
	key.items = append(key.items, item)
	if !key.isBusy {
		q.readyMessages++
		q.signal()
	}
}

// makeReady has a key compete for a slot, or forgets it if it has no messages left.
func (q *KeyedQueue) makeReady(key *keyQueue) {
	if len(key.items) == 0 {
		delete(q.keys, key.name)
		return
	}
	key.isBusy = false
	heap.Push(&q.ready, key)
	q.readyMessages += len(key.items)
	q.signal()
}

// DropTakenBack drops the waiting messages whose contexts have ended. Without it they are dropped when their turn comes.
func (q *KeyedQueue) DropTakenBack() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ready, q.readyMessages = nil, 0
	for _, key := range q.keys {
		kept := slices.DeleteFunc(key.items[key.taken:], func(item Item) bool {
			isTakenBack := item.Ctx.Err() != nil
			if isTakenBack && item.Finish != nil {
				item.Finish(false)
			}
			return isTakenBack
		})
		key.items = key.items[:key.taken+len(kept)]
		if !key.isBusy {
			q.makeReady(key)
		}
	}
}

// DropWhenTakenBack has [KeyedQueue.DropTakenBack] called once ctx ends, however many messages share that context.
func (q *KeyedQueue) DropWhenTakenBack(ctx context.Context) {
	if _, isWatched := q.watched.LoadOrStore(ctx.Done(), true); !isWatched {
		context.AfterFunc(ctx, func() {
			q.watched.Delete(ctx.Done())
			q.DropTakenBack()
		})
	}
}

func (q *KeyedQueue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Run handles messages until ctx ends, and then waits for the batches that are under way.
func (q *KeyedQueue) Run(ctx context.Context) {
	var handling sync.WaitGroup
	defer handling.Wait()
	for q.awaitBatch(ctx) && q.slots.Acquire(ctx) {
		batch, keys := q.takeBatch()
		handling.Go(func() {
			// The slot is freed last, so that a key's next message is ready in time to compete for it.
			defer q.slots.Release()
			q.finishBatch(keys, len(batch) > 0 && q.handle(batch))
		})
	}
}

// awaitBatch waits until a batch is full, or its oldest message has waited long enough. It returns false if ctx ends.
func (q *KeyedQueue) awaitBatch(ctx context.Context) bool {
	for ctx.Err() == nil {
		var waited <-chan time.Time
		q.mu.Lock()
		isDue := q.readyMessages >= q.batching.Size
		if !isDue && len(q.ready) > 0 {
			left := q.batching.Wait - time.Since(q.ready[0].items[0].arrivedAt)
			isDue, waited = left <= 0, time.After(left)
		}
		q.mu.Unlock()
		if isDue {
			return true
		}
		select {
		case <-q.wake:
		case <-waited:
		case <-ctx.Done():
		}
	}
	return false
}

// takeBatch returns the oldest ready messages in their order of arrival, and their keys, which it makes busy.
// It passes over the messages that their broker has taken back, so the batch may be empty.
func (q *KeyedQueue) takeBatch() (batch []Item, keys []*keyQueue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// A key that is already in the batch competes for further places from a heap of its own.
	var inBatch oldestFirst
	for len(batch) < q.batching.Size && len(q.ready)+len(inBatch) > 0 {
		var key *keyQueue
		if len(inBatch) > 0 && (len(q.ready) == 0 || inBatch[0].nextNumber() < q.ready[0].nextNumber()) {
			key = heap.Pop(&inBatch).(*keyQueue)
		} else {
			key = heap.Pop(&q.ready).(*keyQueue)
			key.isBusy = true
			q.readyMessages -= len(key.items)
			keys = append(keys, key)
		}
		if item := &key.items[key.taken]; item.Ctx.Err() == nil {
			batch = append(batch, *item)
		} else if item.Finish != nil {
			item.Finish(false)
			item.Finish = nil
		}
		key.taken++
		if key.taken < len(key.items) {
			heap.Push(&inBatch, key)
		}
	}
	return batch, keys
}

// finishBatch removes a batch's messages if they were handled. Otherwise it removes those that have been
// taken back, and has the keys of the others back off.
func (q *KeyedQueue) finishBatch(keys []*keyQueue, handled bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		for key.taken > 0 && (handled || key.items[0].Ctx.Err() != nil) {
			if finish := key.items[0].Finish; finish != nil {
				finish(handled)
			}
			key.items[0] = Item{} // The array would keep the payload in memory.
			key.items = key.items[1:]
			key.taken--
		}
		if key.taken == 0 {
			key.failures = 0
			q.makeReady(key)
			continue
		}
		key.taken = 0
		key.failures++
		time.AfterFunc(retry.OutageDelay(key.failures), func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.makeReady(key)
		})
	}
}

// nextNumber is the place in the order of arrival of the key's first message that is in no batch.
func (k *keyQueue) nextNumber() uint64 { return k.items[k.taken].number }

// oldestFirst is a [heap.Interface] of keys.
type oldestFirst []*keyQueue

func (h oldestFirst) Len() int           { return len(h) }
func (h oldestFirst) Less(i, j int) bool { return h[i].nextNumber() < h[j].nextNumber() }
func (h oldestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *oldestFirst) Push(key any)      { *h = append(*h, key.(*keyQueue)) }

func (h *oldestFirst) Pop() any {
	last := len(*h) - 1
	key := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return key
}
