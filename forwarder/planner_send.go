package forwarder

// The planner decides what a relay does next. This file has the methods that the senders, the goroutines that
// publish, call on it. A sender takes a batch of events, and brings back an outcome for each: nil or an error.

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

// batchNews is what a batch has given the sender to log. The planner does not log, since a slow log would then stop
// every goroutine that needs the mutex.
type batchNews struct {
	// brokerWorks is set if the batch shows that any outage is over, and outage if it suggests that there is one.
	brokerWorks bool
	outage      error
	// throttle is the broker's request to slow down, if it made one.
	throttle error
	// hasTopicChanges is set if takeTopicChanges has something to return.
	hasTopicChanges bool
}

// topicChange says that a topic has been paused because the broker fails its events, with the error text as
// the reason, or that the topic has resumed.
type topicChange struct {
	topic    string
	isPaused bool
	reason   string
}

// nextBatch returns a batch to publish through an outlet, or else when to ask again if nothing changes before then. The zero
// time stands for never. To keep each key (a topic and an aggregate id) in order, the batch's keys go in no
// other batch until finishBatch is called.
func (s *planner) nextBatch(o *outlet, now time.Time) (*batch, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sendAt := o.backoff.nextSend(); now.Before(sendAt) {
		return nil, sendAt
	}
	b, retryAt := o.sendQueue.next(now)
	if b != nil {
		b.publishedBefore = o.blame.publishedSoFar()
	}
	return b, retryAt
}

// finishBatch takes in the outcome of each of a batch's events, and the broker's health just after the batch.
func (s *planner) finishBatch(o *outlet, b *batch, outcomes []error, broker health, now time.Time) batchNews {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.sendQueue.finish(b)
	var news batchNews
	var failures []failedKey
	anyPublished := false
	for at := 0; at < len(b.events); {
		queue := b.events[at].queue
		sent := queue.endFlight()
		// An event that succeeded after an earlier event of its key failed does not count as published. To
		// keep the key's order, it must be sent again after the event that failed.
		count, cause := leadingSuccesses(outcomes[at : at+len(sent)])
		at += len(sent)
		if count > 0 {
			anyPublished = true
			s.markPublished(queue, sent[:count], &news, now)
		}
		if cause != nil {
			failures = append(failures, failedKey{queue, cause})
		}
		if classify(cause) == notSent && errors.Is(cause, transports.ErrThrottled) {
			news.throttle = cmp.Or(news.throttle, cause)
			s.statistics.noteThrottle(cause, now)
		}
		if !queue.isEmpty() && (cause == nil || classify(cause) == notSent) {
			o.sendQueue.push(queue)
		}
	}
	if !anyPublished {
		news.outage = o.backoff.noteFailedBatch(failures, broker, now)
	}
	if len(failures) > 0 {
		s.handleFailures(o, failures, b, broker, now)
		s.buffer.chargeShare()
	}
	if s.shards.surplus() != 0 {
		s.dropSurplus() // Failed events of the shards (groups of keys) being given up are left to their next owner.
	}
	news.hasTopicChanges = len(s.topicChanges) > 0
	return news
}

// leadingSuccesses returns how many outcomes come before the first failure, and that failure if there is one.
func leadingSuccesses(outcomes []error) (count int, failure error) {
	for i, outcome := range outcomes {
		if outcome != nil {
			return i, outcome
		}
	}
	return len(outcomes), nil
}

// markPublished queues a key's oldest events to be acknowledged, that is, recorded in the store as
// published. The caller holds the mutex.
func (s *planner) markPublished(queue *keyQueue, events []*event, news *batchNews, now time.Time) {
	s.statistics.notePublished(events, now)
	s.ackQueue.push(events)
	queue.outlet.blame.notePublished(queue, len(events))
	s.buffer.markPublished(queue, len(events))
	topic := queue.key.Topic
	if queue.outlet.backoff.notePublished(topic) {
		news.brokerWorks = true
	}
	if s.lanes.resume(topic) {
		s.poller.pollNow()
		s.held.listNow()
		s.topicChanges = append(s.topicChanges, topicChange{topic: topic})
	}
}

// handleFailures asks [blame] what to do about each key that failed in a batch, such as to retry it or set
// it aside, and does that. The caller holds the mutex.
func (s *planner) handleFailures(o *outlet, failures []failedKey, b *batch, broker health, now time.Time) {
	var bisected []*keyQueue
	refused := map[string]string{}
	for _, failed := range failures {
		queue := failed.queue
		v := o.blame.judge(failed, evidence{
			batch: b, broker: broker, isTopicPaused: s.lanes.isPaused(queue.key.Topic),
			isBufferFull: !s.buffer.hasRoom() || !o.allowance.fitsRead(),
		})
		switch v.action {
		case noAction:
		case sendAgain:
			o.sendQueue.push(queue)
		case sendLater:
			// Only other events can show whose failure it was, so a huge event must leave room to read them.
			s.buffer.refundCopies(queue)
			o.sendQueue.pushAt(queue, now.Add(v.delay))
		case bisect:
			bisected = append(bisected, queue)
		case holdKey:
			s.held.holdFailed(queue.key, v.failure, now)
			s.buffer.truncate(queue, 0)
		}
		if v.pausesTopic {
			refused[queue.key.Topic] = v.pauseReason
		}
	}
	o.sendQueue.pushSuspectsFirst(bisected)
	if len(refused) > 0 {
		s.pauseTopics(refused, now)
	}
}

// pauseTopics pauses each topic in reasons, which maps a topic to why it is paused. It drops their unsent
// events from memory, and lowers their floors, the sequence numbers after which their scans start, so that
// those events are read again. The caller holds the mutex.
func (s *planner) pauseTopics(reasons map[string]string, now time.Time) {
	for _, topic := range slices.Sorted(maps.Keys(reasons)) {
		if isFirst := s.lanes.pause(topic, reasons[topic], now); isFirst {
			s.topicChanges = append(s.topicChanges, topicChange{topic: topic, isPaused: true, reason: reasons[topic]})
		}
	}
	s.poller.pollNow() // A poll finds out when the topics' probes are due.
	isRefused := func(topic string) bool {
		_, found := reasons[topic]
		return found
	}
	for queue := range s.buffer.queues() {
		if !isRefused(queue.key.Topic) {
			continue
		}
		for _, e := range queue.unsent() {
			// The floors of all shards go back, so that they stay equal and one scan serves them.
			s.lanes.rewindTopic(e.Topic, s.shards.active(), e.Sequence-1)
		}
		s.buffer.dropUnsent(queue)
	}
	s.held.stopDraining(func(held driver.HeldKey) bool { return isRefused(held.Topic) })
}

// takeTopicChanges returns the pauses and resumptions since the last call, oldest first.
func (s *planner) takeTopicChanges() []topicChange {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes := s.topicChanges
	s.topicChanges = nil
	return changes
}
