package forwarder

import (
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// Where events go one by one, errors of no known kind are counted until an event is published.
const (
	// failuresToReport is how many put their reason in the status report, even if they are all one event's.
	failuresToReport = 3
	// keysOfAnOutage is how many different keys must fail to suggest an outage. So long a run is rare even if a third of
	// all events are bad.
	keysOfAnOutage = 10
)

// brokerBackoff delays all sending to a broker while it seems to be down.
type brokerBackoff struct {
	delays delays
	// sendsSingly is whether each batch has one event. If so, singleFailures counts the errors of no known kind since
	// an event was last published, and failedKeys has their first few keys.
	sendsSingly    bool
	singleFailures int
	failedKeys     []driver.Key
	// outages counts the batches in a row that have met an outage, and reason is the error of the latest such batch.
	outages int
	reason  string
	// until is when the next batch may leave.
	until time.Time
	// failedTopic is the topic of the last failure that could have been an outage. It is cleared once an
	// event of that topic is published.
	failedTopic string
}

func (b *brokerBackoff) nextSend() time.Time { return b.until }

// outageReason returns why the broker seems to be down, or "" if it does not.
func (b *brokerBackoff) outageReason() string { return b.reason }

// notePublished starts the delays again from the shortest, and reports whether the log may say that the broker works.
// After a failure, only the topic that failed can show that, since another topic may go to another broker.
func (b *brokerBackoff) notePublished(topic string) (brokerWorks bool) {
	b.outages, b.singleFailures, b.failedKeys = 0, 0, nil
	b.reason = ""
	if b.failedTopic == topic {
		b.failedTopic = ""
	}
	return b.failedTopic == ""
}

// noteFailedBatch takes in a batch of which nothing was published, and delays the next batch if that looks
// like an outage. It returns the first error that could mean an outage, for the log, or nil if none could.
func (b *brokerBackoff) noteFailedBatch(failures []failedKey, broker health, now time.Time) (cause error) {
	var counts [unclassified + 1]int
	for _, failed := range failures {
		kind := classify(failed.cause)
		counts[kind]++
		if cause == nil && kind.mayBeOutage() {
			cause = failed.cause
			b.failedTopic = failed.queue.key.Topic
		}
	}
	if b.sendsSingly && counts[unclassified] > 0 {
		// Until it spends an attempt, only the log and the status report can lead an operator to the event.
		cause = fmt.Errorf("event %s: %w", failures[0].queue.oldest().ID, cause)
		b.noteSingleFailure(failures[0].queue.key, cause)
	}
	isDown := broker == brokerDown && cause != nil
	// With no ping to show the broker's health, errors of no known kind suggest an outage only if they hit
	// more than one key (topic and aggregate id), since a single failure may be the fault of one bad event.
	areManyFailing := counts[unclassified] > 1 || counts[unclassified] > 0 && len(b.failedKeys) >= keysOfAnOutage
	seemsDown := broker == healthUnknown && (counts[unavailable] > 0 || areManyFailing)
	switch {
	case now.Before(b.until):
		// Several goroutines, the senders, publish batches at once. Another sender has just met the same
		// outage, which must not count twice.
	case isDown || seemsDown:
		b.outages++
		b.reason = retry.Reason(cause)
		b.until = now.Add(b.delays.outageDelay(b.outages))
	case counts[unavailable]+counts[partitionUnavailable]+counts[notSent] == len(failures):
		// The broker does not seem to be down, yet no failure points at an event. The shortest delay is
		// enough to keep the senders from racing through the backlog with batches that all fail.
		b.until = now.Add(b.delays.outageDelay(1))
	}
	return cause
}

func (b *brokerBackoff) noteSingleFailure(key driver.Key, cause error) {
	if b.singleFailures++; b.singleFailures >= failuresToReport {
		b.reason = retry.Reason(cause)
	}
	if len(b.failedKeys) < keysOfAnOutage && !slices.Contains(b.failedKeys, key) {
		b.failedKeys = append(b.failedKeys, key)
	}
}
