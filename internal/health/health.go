// Package health judges an outbox and its consumers by their status, and words the cure. The command, the doctor, the
// console and the metrics all use it, so that they agree on what is stuck or falling behind.
package health

import (
	"fmt"
	"time"

	"github.com/outbox/outbox/store"
)

// State is the verdict on one consumer of one topic. The values are in the JSON of `outbox consumers`.
type State string

// The states that need nobody's attention.
const (
	// Running is a consumer that is idle or keeps up.
	Running State = "running"
	// Stopped has no process, and is not known to be Unattended.
	Stopped State = "stopped"
)

// The states of a consumer that is stuck.
const (
	// Stuck has had one message in hand for too long.
	Stuck State = "stuck"
	// Failing can neither handle nor park its messages.
	Failing State = "failing"
)

// The states of a consumer that is falling behind. In each of them the broker owes it messages.
const (
	// Late makes progress, but its events are old when they arrive.
	Late State = "late"
	// Stalled runs, but gets no messages.
	Stalled State = "stalled"
	// Unattended has no process.
	Unattended State = "unattended"
)

// IsStuck reports whether the state is [Stuck] or [Failing].
func (s State) IsStuck() bool { return s == Stuck || s == Failing }

// IsBehind reports whether the state is [Late], [Stalled] or [Unattended].
func (s State) IsBehind() bool { return s == Late || s == Stalled || s == Unattended }

const (
	// DefaultLateAfter is how old events must be on arrival for a consumer to be [Late].
	DefaultLateAfter = 5 * time.Minute
	// grace is how long a consumer may be without progress or without a process. It covers a restart or a rebalance.
	grace = time.Minute
	// retiredAfter is how long after its last report a consumer is taken to be gone for good. Without
	// it, a retired consumer would be reported for ever, since Kafka and Redis go on counting its lag.
	retiredAfter = 7 * 24 * time.Hour
)

// Judge returns a subscription's state.
func Judge(s store.SubscriptionStatus, lateAfter time.Duration) State {
	isOwed := s.LagMessages != nil && *s.LagMessages > 0
	switch {
	case isOwed && IsMissed(s):
		return Unattended
	case s.Processes == 0:
		return Stopped
	case s.Error != "":
		return Failing
	case s.Oldest != nil && s.Oldest.Stuck:
		return Stuck
	case isOwed && s.InHand == 0 && withoutProgress(s) > grace:
		return Stalled
	case isOwed && s.DelaySeconds > lateAfter.Seconds():
		return Late
	}
	return Running
}

// IsMissed reports whether a consumer has had no process for longer than a restart takes, but not so long that
// it counts as retired. Only its broker can tell whether that matters.
func IsMissed(s store.SubscriptionStatus) bool {
	absence := time.Since(s.LastSeenAt)
	return s.Processes == 0 && absence > grace && absence < retiredAfter
}

// withoutProgress returns how long a running consumer has been owed messages and has dealt with none.
func withoutProgress(s store.SubscriptionStatus) time.Duration {
	return min(duration(s.BehindSeconds), s.LastSeenAt.Sub(s.LastProgressAt))
}

func duration(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second)
}

// Explain says what is wrong with a subscription in a state, and what to do. Both are empty if nothing is wrong.
func Explain(s store.SubscriptionStatus, state State, config store.Config) (summary, cure string) {
	who := fmt.Sprintf("consumer %q of topic %q", s.Consumer, s.Topic)
	if s.LagMessages != nil {
		who += fmt.Sprintf(" is %d behind and", *s.LagMessages)
	}
	look := "`outbox consumers " + ConsumerFlags(config, s.Consumer, s.Topic) + "`"
	switch state {
	case Stuck:
		summary = fmt.Sprintf("%s is stuck: process %s has had the event %s (%q of %q) in hand for %s", who,
			s.Oldest.Process, s.Oldest.ID, s.Oldest.Type, s.Oldest.AggregateID, duration(s.Oldest.AgeSeconds))
		if s.Oldest.BatchSize > 0 { // Parking the event that is shown would most likely make a dead letter of a sound one.
			return fmt.Sprintf("%s, in a batch of %d", summary, s.Oldest.BatchSize),
				"free what its handler waits for, or set the inbox's HandlerTimeout, which finds and parks the slow event"
		}
		return summary, "free what its handler waits for, or make the event a dead letter with " +
			"`outbox consumers park " + MessageFlags(config, s.Consumer, s.Oldest.ID) + "`"
	case Failing:
		return who + " can neither handle nor park its messages: " + s.Error,
			"mend that, and it carries on by itself; " + look + " shows the event in hand"
	case Late:
		return fmt.Sprintf("%s gets its events %s late", who, duration(s.DelaySeconds)),
			"see with " + look + " whether the lag falls; if not, raise the subscriber's Concurrency or handle batches"
	case Stalled:
		return fmt.Sprintf("%s has made no progress for %s, with nothing in hand", who, withoutProgress(s).Round(time.Second)),
			"read its log for the broker's errors, or restart it; then check with " + look
	case Unattended:
		return who + " has no process running", "start it, and check with " + look
	default:
		return "", ""
	}
}
