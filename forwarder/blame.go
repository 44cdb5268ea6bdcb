package forwarder

// Whose fault a failure is.
//
// An event that keeps failing must become a dead letter, an event that the relay gives up on, but an outage
// must never make one. So an event spends an attempt, of the MaxAttempts that it is allowed, only if the
// broker rejects it outright, or if it fails twice with an error of no known kind while there is proof that
// the broker works: a ping that succeeds, or another event published between the two failures.
//
// Some bad events look like an outage instead, for instance by making the broker drop the connection, which
// fails their whole batch. If the broker answers a ping all the same, the relay bisects. For example, a
// batch of 8 fails, so its keys (pairs of topic and aggregate id) go again in batches of 4, the keys of the
// half that fails in batches of 2, and then alone. The other 7 are published along the way. The event that
// fails alone three times has its key held, that is, hidden from the relay's reads, for a few seconds, and
// is tried again after that. It spends no attempt, since the error does not say that the event is at fault.

import (
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

const (
	// maxUnexplained is how often an event fails without being blamed before its key is held, to make way for other keys.
	maxUnexplained = 3
	// maxLoneFailures is how many keys of a topic fail in a row, each in a batch of its own, before the
	// topic is paused: nothing of it is sent but an occasional trial event.
	maxLoneFailures = 5
	// partitionRetry is about how long a key waits when its partition at the broker is unavailable, as
	// while Kafka elects the partition's leader.
	partitionRetry = time.Second
)

// blame decides what becomes of a key whose oldest event has failed.
type blame struct {
	config Config
	delays delays
	// published counts the events published in this session. A rise proves that the broker works.
	published int
	// loneFailures counts, for each topic, the keys that have failed alone since an event of the topic was last published.
	loneFailures map[string]loneFailures
}

// loneFailures counts the keys that have failed in a batch of their own. A key that fails twice running counts once.
type loneFailures struct {
	keys            int
	lastAggregateID string
}

// suspicion is what is known against a key's oldest event. The zero value is nothing.
type suspicion struct {
	// unexplained counts the event's failures for which neither it nor the broker has been blamed.
	unexplained int
	// publishedAtFailure is how many events the session had published at the last of those failures.
	publishedAtFailure int
	// maxBatch is the size of the largest batch that the key may go in, or 0 for any size.
	maxBatch int
}

func (s *suspicion) batchLimit() int { return s.maxBatch }

// evidence is the circumstances of a failure.
type evidence struct {
	batch                       *batch
	broker                      health
	isTopicPaused, isBufferFull bool
}

// verdict is what to do about a failed key.
type verdict struct {
	action action
	// delay is how long to wait if the action is sendLater, and failure is what the store must record if it is holdKey.
	delay   time.Duration
	failure driver.Failure
	// pausesTopic is set, whatever the action, if the key's whole topic must be paused for pauseReason.
	pausesTopic bool
	pauseReason string
}

type action int

const (
	// noAction is for a key that is queued again already, or whose events are dropped as its topic is paused.
	noAction action = iota
	sendAgain
	// sendLater keeps the key's events in the buffer for a short delay.
	sendLater
	// bisect sends the key again before all other keys, in a batch half the size of the batch that failed.
	bisect
	// holdKey drops the key's events from the buffer, and has the store keep the failure and hide the key for a while.
	holdKey
)

func newBlame(config Config, delays delays) blame {
	return blame{config: config, delays: delays, loneFailures: map[string]loneFailures{}}
}

func (b *blame) publishedSoFar() int { return b.published }

// isolate makes a key go in a batch of its own, so that its failure cannot take other keys with it.
func (b *blame) isolate(queue *keyQueue) { queue.suspicion.maxBatch = 1 }

// notePublished clears a key and its topic of suspicion, since the broker has taken count events of the key.
func (b *blame) notePublished(queue *keyQueue, count int) {
	b.published += count
	queue.suspicion = suspicion{}
	delete(b.loneFailures, queue.key.Topic)
}

// judge returns what to do about a failed key, and updates the suspicion against the key.
func (b *blame) judge(failed failedKey, seen evidence) verdict {
	kind := classify(failed.cause)
	if seen.broker == brokerDown && kind.mayBeOutage() {
		failed.queue.suspicion = suspicion{}
		return verdict{action: sendAgain}
	}
	switch kind {
	case topicRefused:
		return verdict{pausesTopic: true, pauseReason: retry.Reason(failed.cause)}
	case rejected:
		return b.hold(failed, driver.Failure{SpendsAttempt: true, Dead: true})
	case partitionUnavailable:
		return b.hold(failed, driver.Failure{RetryIn: b.delays.retryDelay(1, partitionRetry, retry.MaxOutageDelay)})
	case unavailable:
		if seen.broker != brokerUp || !b.topicSeemsDown(failed.queue.key, seen.batch) {
			return b.judgeUnavailable(failed, seen)
		}
		// The topic is about to be paused. Judging the key as if it were paused already means that a key which has failed alone
		// is held. If the fault is only in that key's event, the hold lets the topic's other keys go first after the pause.
		seen.isTopicPaused = true
		v := b.judgeUnavailable(failed, seen)
		v.pausesTopic = true
		v.pauseReason = "it fails while the broker works: " + retry.Reason(failed.cause)
		return v
	case unclassified:
		return b.judgeUnclassified(failed, seen)
	default:
		return verdict{}
	}
}

// judgeUnavailable takes the next step in the search for a bad event whose failure looks like an outage. It
// never spends an attempt.
func (b *blame) judgeUnavailable(failed failedKey, seen evidence) verdict {
	suspicion := &failed.queue.suspicion
	switch {
	case seen.broker == healthUnknown:
		return verdict{action: sendAgain}
	case len(seen.batch.events) > 1:
		suspicion.maxBatch = len(seen.batch.events) / 2
		return verdict{action: bisect}
	case suspicion.unexplained+1 < maxUnexplained && !seen.batch.timedOut && !seen.isTopicPaused:
		b.isolate(failed.queue)
		return b.sendLater(suspicion)
	default:
		return b.hold(failed, driver.Failure{RetryIn: retry.MaxOutageDelay})
	}
}

// topicSeemsDown counts a failure while the broker is up, and reports whether to pause the key's topic. The search for
// one bad event would take hours if every batch of the topic hangs, or if every event of it fails.
func (b *blame) topicSeemsDown(key driver.Key, failed *batch) bool {
	if len(failed.events) > 1 {
		return failed.timedOut && failed.ofSuspects
	}
	lone := b.loneFailures[key.Topic]
	if lone.lastAggregateID != key.AggregateID {
		lone = loneFailures{keys: lone.keys + 1, lastAggregateID: key.AggregateID}
		b.loneFailures[key.Topic] = lone
	}
	return failed.timedOut || lone.keys >= maxLoneFailures
}

// judgeUnclassified judges a failure with an error of no known kind. It never blames an event for its first
// failure, which may be the start of an outage.
func (b *blame) judgeUnclassified(failed failedKey, seen evidence) verdict {
	suspicion := &failed.queue.suspicion
	brokerWorks := seen.broker == brokerUp || seen.batch.publishedBefore > suspicion.publishedAtFailure
	switch {
	case suspicion.unexplained > 0 && brokerWorks:
		attempts := failed.queue.oldest().Attempts + 1
		return b.hold(failed, driver.Failure{
			SpendsAttempt: true,
			Dead:          attempts >= b.config.MaxAttempts,
			RetryIn:       b.delays.retryDelay(attempts, b.config.RetryBackoff, b.config.MaxRetryBackoff),
		})
	case suspicion.unexplained+1 >= maxUnexplained && seen.isBufferFull:
		// While failing events fill the buffer, no other event can be read to prove that the broker works.
		return b.hold(failed, driver.Failure{RetryIn: retry.MaxOutageDelay})
	default:
		return b.sendLater(suspicion)
	}
}

func (b *blame) sendLater(suspicion *suspicion) verdict {
	suspicion.unexplained++
	suspicion.publishedAtFailure = b.published
	return verdict{action: sendLater, delay: b.delays.outageDelay(suspicion.unexplained)}
}

// hold returns the verdict to hold a key, with the details of the event and the cause added to the failure.
func (b *blame) hold(failed failedKey, failure driver.Failure) verdict {
	e := failed.queue.oldest()
	failure.Event = e.Ref
	failure.Type = e.Type
	failure.Attempts = e.Attempts
	if failure.SpendsAttempt {
		failure.Attempts++
	}
	failure.Reason = retry.Reason(failed.cause)
	failure.LetPass = b.config.Topics[e.Topic].LetPass
	return verdict{action: holdKey, failure: failure}
}
