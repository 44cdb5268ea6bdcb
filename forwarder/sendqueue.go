package forwarder

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// sendQueue decides which keys go in the next batch for the broker. A key is a topic and an aggregate id. A
// key with unpublished events is in one place at a time: ready, delayed, among the suspects, or in a batch.
// That is what keeps the senders, the goroutines that publish, from reordering a key's events. A key
// whose events have all been dropped stays in its list, and is discarded when it comes up.
type sendQueue struct {
	// maxEvents and maxBytes limit a batch. Its last event may take it past maxBytes.
	maxEvents, maxBytes int
	// keepsOrder is whether the transport takes many events of a key in one batch. If not, a batch has at
	// most one event of each key.
	keepsOrder bool

	// ready has a list for all topics without a weight (a configured share of each batch), followed by a
	// list for each topic with a weight.
	ready        []*readyList
	readyByTopic map[string]*readyList
	// delayed keys have failed, and wait to be tried again.
	delayed []delayedKey
	// suspects are the keys that may only go in a batch of limited size, to find out which event makes batches fail.
	// They go before the ready keys, but in one batch at a time, so that other senders keep delivering.
	suspects            []*keyQueue
	areSuspectsInFlight bool
}

// readyList is keys that wait for a sender, in the order in which they go.
type readyList struct {
	weight int
	keys   []*keyQueue
	// sorted is how many keys at the front have been put in order of topic.
	sorted int
	// credit is how far the list is owed a turn, where a batch has only one event.
	credit int
}

type delayedKey struct {
	queue *keyQueue
	until time.Time
}

// batch is events on their way to the broker. The events of one key are adjacent, oldest first.
type batch struct {
	events []*event
	bytes  int
	// ofSuspects is whether the keys came from the list of suspects.
	ofSuspects bool
	// timedOut is set by the sender if the broker used up all of PublishTimeout.
	timedOut bool
	// publishedBefore is how many events the session had published when the batch left.
	publishedBefore int
}

func newSendQueue(topics map[string]TopicConfig, maxEvents, maxBytes int, keepsOrder bool) sendQueue {
	q := sendQueue{
		maxEvents: maxEvents, maxBytes: maxBytes, keepsOrder: keepsOrder,
		ready: []*readyList{{weight: 1}}, readyByTopic: map[string]*readyList{},
	}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		if weight := topics[topic].Weight; weight > 0 {
			q.readyByTopic[topic] = &readyList{weight: weight}
			q.ready = append(q.ready, q.readyByTopic[topic])
		}
	}
	return q
}

// push puts a key at the end of its list: the suspects if the key may only go in batches of limited size,
// and otherwise its topic's ready list.
func (q *sendQueue) push(queue *keyQueue) {
	if queue.suspicion.batchLimit() > 0 {
		q.suspects = append(q.suspects, queue)
		return
	}
	list := cmp.Or(q.readyByTopic[queue.key.Topic], q.ready[0])
	list.keys = append(list.keys, queue)
}

// pushAt pushes a key once the given time has come.
func (q *sendQueue) pushAt(queue *keyQueue, at time.Time) {
	q.delayed = append(q.delayed, delayedKey{queue, at})
}

// pushSuspectsFirst puts the keys of a failed batch before the other suspects, so that the search reaches one bad
// event in a few steps however many suspects are waiting.
func (q *sendQueue) pushSuspectsFirst(queues []*keyQueue) {
	if len(queues) > 0 {
		q.suspects = append(queues, q.suspects...)
	}
}

// next returns a batch, whose keys are in no list until they are pushed again. If no key can go, next returns nil and
// the time when a delayed key can, or the zero time if none is delayed.
func (q *sendQueue) next(now time.Time) (*batch, time.Time) {
	retryAt := q.pushDelayed(now)
	b := &batch{}
	if !q.areSuspectsInFlight {
		q.suspects = q.fill(b, q.suspects, q.maxEvents, q.maxBytes)
		b.ofSuspects = len(b.events) > 0
		q.areSuspectsInFlight = b.ofSuspects
	}
	switch {
	case b.ofSuspects:
	case q.maxEvents == 1:
		q.fillInTurn(b)
	default:
		q.fillByWeight(b)
	}
	if len(b.events) == 0 {
		return nil, retryAt
	}
	return b, time.Time{}
}

// finish notes that a batch has come back from the broker.
func (q *sendQueue) finish(b *batch) {
	if b.ofSuspects {
		q.areSuspectsInFlight = false
	}
}

// pushDelayed pushes the delayed keys whose time has come, and returns when the next delayed key is due, or
// the zero time if there is none.
func (q *sendQueue) pushDelayed(now time.Time) (next time.Time) {
	q.delayed = slices.DeleteFunc(q.delayed, func(delayed delayedKey) bool {
		if now.Before(delayed.until) {
			next = earliest(next, delayed.until)
			return delayed.queue.isEmpty()
		}
		q.push(delayed.queue)
		return true
	})
	return next
}

// fillByWeight gives each list that has keys its share of the batch, and then what is left to any list that can use it.
func (q *sendQueue) fillByWeight(b *batch) {
	totalWeight := 0
	for _, list := range q.ready {
		if len(list.keys) > 0 {
			totalWeight += list.weight
		}
	}
	for _, list := range q.ready {
		if len(list.keys) > 0 {
			events := max(1, q.maxEvents*list.weight/totalWeight)
			bytes := max(1, q.maxBytes*list.weight/totalWeight)
			q.fillFrom(b, list, len(b.events)+events, b.bytes+bytes)
		}
	}
	for _, list := range q.ready {
		q.fillFrom(b, list, q.maxEvents, q.maxBytes)
	}
}

// fillInTurn takes one event. Such a batch cannot be shared, so the lists take turns in proportion to their weights.
func (q *sendQueue) fillInTurn(b *batch) {
	for len(b.events) == 0 {
		var next *readyList
		totalWeight := 0
		for _, list := range q.ready {
			if len(list.keys) > 0 {
				list.credit += list.weight
				totalWeight += list.weight
				if next == nil || list.credit > next.credit {
					next = list
				}
			}
		}
		if next == nil {
			return
		}
		next.credit -= totalWeight
		next.keys = q.fill(b, next.keys, 1, q.maxBytes)
	}
}

// fillFrom fills a batch from one list. A list that is longer than a batch is first sorted by topic, since each topic
// in a request is extra work for the broker. Keys that come later wait behind all the sorted ones, so no topic starves.
func (q *sendQueue) fillFrom(b *batch, list *readyList, eventLimit, byteLimit int) {
	if list.sorted == 0 && len(list.keys) > q.maxEvents {
		slices.SortFunc(list.keys, func(a, b *keyQueue) int { return cmp.Compare(a.key.Topic, b.key.Topic) })
		list.sorted = len(list.keys)
	}
	rest := q.fill(b, list.keys, eventLimit, byteLimit)
	taken := len(list.keys) - len(rest)
	list.keys = rest
	list.sorted = max(0, list.sorted-taken)
}

// fill moves keys from the front of a list into the batch, until the batch reaches a limit. It returns the rest.
func (q *sendQueue) fill(b *batch, keys []*keyQueue, eventLimit, byteLimit int) []*keyQueue {
	for len(keys) > 0 {
		if queue := keys[0]; !queue.isEmpty() {
			if limit := queue.suspicion.batchLimit(); limit > 0 {
				eventLimit = min(eventLimit, limit)
			}
			if !q.addEvents(b, queue, eventLimit, byteLimit) {
				break
			}
		}
		keys[0] = nil // The list's array would keep the key's queue from being collected.
		keys = keys[1:]
	}
	return keys
}

// addEvents puts a key's oldest events in the batch, and reports whether there was room for any.
func (q *sendQueue) addEvents(b *batch, queue *keyQueue, eventLimit, byteLimit int) (added bool) {
	for _, e := range queue.unsent() {
		if len(b.events) >= eventLimit || b.bytes >= byteLimit || added && !q.keepsOrder {
			break
		}
		b.events = append(b.events, e)
		b.bytes += e.Size
		queue.beginFlight()
		added = true
	}
	return added
}
