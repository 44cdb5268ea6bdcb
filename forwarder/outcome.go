package forwarder

import (
	"errors"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

const (
	// maxStrikes is how often an event fails without blame before its key makes way for others.
	maxStrikes = 3
	// maxLoneFailures is how many keys in a row fail alone before their topic is suspected.
	maxLoneFailures = 5
	// partitionRetry is about how long a key waits for its partition to get a leader.
	partitionRetry = time.Second
)

type outcomeKind int

const (
	acknowledged outcomeKind = iota
	notSent
	unavailable
	partitionUnavailable
	topicRefused
	rejected
	unclassified
)

func classify(outcome error) outcomeKind {
	switch {
	case outcome == nil:
		return acknowledged
	case errors.Is(outcome, transports.ErrUnavailable):
		return unavailable
	case errors.Is(outcome, transports.ErrPartitionUnavailable):
		return partitionUnavailable
	case errors.Is(outcome, transports.ErrTopicRefused):
		return topicRefused
	case errors.Is(outcome, transports.ErrRejected):
		return rejected
	case errors.Is(outcome, transports.ErrNotSent):
		return notSent
	}
	return unclassified
}

// mayBeOutage reports whether the outcome could be the whole broker's failure.
func (k outcomeKind) mayBeOutage() bool {
	return k == unavailable || k == partitionUnavailable || k == unclassified
}

// health is what the broker said of itself just after a batch.
type health int

const (
	healthUnknown health = iota
	brokerUp
	brokerDown
)

// setback is the first event of a key that a batch did not get through.
type setback struct {
	key   *key
	cause error
}

// report takes in the outcomes of a batch.
func (s *schedule) report(b *batch, outcomes []error, broker health, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.ofSuspects {
		s.investigating = false
	}
	acksBefore := s.acks
	setbacks := s.takeAcknowledgements(b, outcomes, now)
	s.adjustPace(setbacks, s.acks > acksBefore, broker, now)

	refused := map[string]string{}
	for _, failed := range setbacks {
		k := failed.key
		kind := classify(failed.cause)
		if broker == brokerDown && kind.mayBeOutage() {
			k.strikes, k.company = 0, 0
			s.enqueue(k)
			continue
		}
		switch kind {
		case acknowledged, notSent:
			if errors.Is(failed.cause, transports.ErrThrottled) {
				s.log.throttled(failed.cause)
				s.throttle, s.throttledAt = failed.cause, now
			}
		case topicRefused:
			refused[k.id.Topic] = retry.Reason(failed.cause)
		case rejected:
			s.hold(k, driver.Failure{Reason: retry.Reason(failed.cause), SpendsAttempt: true, Dead: true})
		case partitionUnavailable:
			s.hold(k, driver.Failure{Reason: retry.Reason(failed.cause), RetryIn: s.delays.retryDelay(1, partitionRetry, retry.MaxOutageDelay)})
		case unavailable:
			if broker == brokerUp && s.topicSeemsDown(k, b) {
				refused[k.id.Topic] = "it fails while the broker works: " + retry.Reason(failed.cause)
			}
			s.afterUnknown(failed, b, broker, now)
		case unclassified:
			s.afterUnclassified(failed, b, broker, now)
		}
	}
	// In front, so that the search reaches a culprit in a few steps however many are waiting.
	s.suspects, s.halved = append(s.halved, s.suspects...), nil
	if len(refused) > 0 {
		s.pause(refused, now)
	}
	if s.surplus != 0 {
		s.dropSurplus()
	}
}

// takeAcknowledgements believes only the acknowledgements before a key's first failure.
func (s *schedule) takeAcknowledgements(b *batch, outcomes []error, now time.Time) (setbacks []setback) {
	for at := 0; at < len(b.events); {
		k := b.events[at].key
		own := outcomes[at : at+k.inFlight]
		at, k.inFlight = at+k.inFlight, 0
		stored := 0
		for stored < len(own) && own[stored] == nil {
			stored++
		}
		if stored > 0 {
			s.countLags(k.queue[:stored], now)
			s.acknowledge(k, stored)
			s.acks += stored
			k.strikes, k.company = 0, 0
			delete(s.loneFailures, k.id.Topic)
			s.resume(k.id.Topic)
			// Another topic may go to another broker, and so proves nothing.
			if s.failedTopic == "" || s.failedTopic == k.id.Topic {
				s.failedTopic = ""
				s.log.broker.Recovered()
			}
		}
		if stored < len(own) {
			setbacks = append(setbacks, setback{k, own[stored]})
		}
		if len(k.queue) > 0 && (stored == len(own) || classify(own[stored]) == notSent) {
			s.enqueue(k)
		}
	}
	return setbacks
}

// adjustPace backs all sending off while the broker seems to be down.
func (s *schedule) adjustPace(setbacks []setback, anyStored bool, broker health, now time.Time) {
	if anyStored {
		s.outages, s.brokerError = 0, ""
		return
	}
	var suspicious []error
	var counts [unclassified + 1]int
	for _, failed := range setbacks {
		kind := classify(failed.cause)
		if counts[kind]++; kind.mayBeOutage() {
			if suspicious = append(suspicious, failed.cause); len(suspicious) == 1 {
				s.failedTopic = failed.key.id.Topic
			}
		}
	}
	if len(suspicious) > 0 {
		s.log.broker.Failed(suspicious[0])
	}
	// Without word from the broker, one key failing alone is no sign of an outage.
	seemsDown := broker == brokerDown && len(suspicious) > 0 || broker == healthUnknown && (counts[unavailable] > 0 || counts[unclassified] > 1)
	switch {
	case now.Before(s.sendAt): // The other sender has just met the same outage.
	case seemsDown:
		s.outages, s.brokerError = s.outages+1, retry.Reason(suspicious[0])
		s.sendAt = now.Add(s.delays.outageDelay(s.outages))
	case counts[unavailable]+counts[partitionUnavailable]+counts[notSent] == len(setbacks):
		s.sendAt = now.Add(s.delays.outageDelay(1)) // Enough to keep from spinning through the backlog.
	}
}

// topicSeemsDown reports whether to stop looking for one bad event, which would take
// hours if every batch hangs or every event fails, and pause its topic instead.
func (s *schedule) topicSeemsDown(k *key, b *batch) bool {
	if len(b.events) > 1 {
		return b.timedOut && b.ofSuspects
	}
	lone := s.loneFailures[k.id.Topic]
	if lone.lastKey != k.id.AggregateID {
		lone = loneFailures{k.id.AggregateID, lone.keys + 1}
		s.loneFailures[k.id.Topic] = lone
	}
	return b.timedOut || lone.keys >= maxLoneFailures
}

// afterUnknown never spends an attempt, but finds an event that looks like an outage and sets it aside.
func (s *schedule) afterUnknown(failed setback, b *batch, broker health, now time.Time) {
	k := failed.key
	switch {
	case broker == healthUnknown:
		s.enqueue(k)
	case len(b.events) > 1:
		k.company = len(b.events) / 2
		s.halved = append(s.halved, k)
	case k.strikes+1 < maxStrikes && !b.timedOut && !s.isPaused(k.id.Topic):
		k.company = 1
		s.rest(k, now)
	default:
		s.hold(k, driver.Failure{Reason: retry.Reason(failed.cause), RetryIn: retry.MaxOutageDelay})
	}
}

// afterUnclassified blames the event once it has failed twice with proof that the
// broker was working in between. One failure may be the start of an outage.
func (s *schedule) afterUnclassified(failed setback, b *batch, broker health, now time.Time) {
	k := failed.key
	switch {
	case k.strikes > 0 && (broker == brokerUp || b.acksBefore > k.acksAtStrike):
		attempts := k.queue[0].Attempts + 1
		s.hold(k, driver.Failure{
			Reason: retry.Reason(failed.cause), SpendsAttempt: true, Dead: attempts >= s.config.MaxAttempts,
			RetryIn: s.delays.retryDelay(attempts, s.config.RetryBackoff, s.config.MaxRetryBackoff),
		})
	case k.strikes+1 >= maxStrikes && !s.hasRoom():
		// No proof can come while failing events fill the buffer.
		s.hold(k, driver.Failure{Reason: retry.Reason(failed.cause), RetryIn: retry.MaxOutageDelay})
	default:
		s.rest(k, now)
	}
}

func (s *schedule) rest(k *key, now time.Time) {
	// Only other events can show whose failure it is, so there must be room to read them.
	s.bytes, k.queue[0].copies = s.bytes-k.queue[0].copies, 0
	k.strikes++
	k.acksAtStrike, k.restUntil = s.acks, now.Add(s.delays.outageDelay(k.strikes))
	s.resting = append(s.resting, k)
}
