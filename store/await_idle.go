package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/support/retry"
)

// When no published event matches, [Store.AwaitConsumer] has nothing to compare. The topic may be idle. But a name may
// also be mistyped, or the history gone. So the relays must all say that they keep history, and one of two things
// must show that this consumer reads this topic:
//
//   - The topic has history from before the filter's start, and the consumer has taken in the last of that.
//   - The consumer is subscribed to the topic, and reports that its broker owes it nothing.

// clockTolerance is how far a caller's clock may be ahead of the database's.
const clockTolerance = time.Minute

func errNoPublishedEvents(format string, args ...any) error {
	return errors.New("outbox: history has no such published events, and " + fmt.Sprintf(format, args...))
}

// awaitIdle returns nil once there is evidence that the topic is idle.
func (s *Store) awaitIdle(ctx context.Context, options AwaitOptions, relays topicRelays) error {
	now, err := s.db.Now(ctx)
	switch future := now.Add(clockTolerance); {
	case err != nil:
		return err
	case options.IDs != nil || options.Type != "" || options.AggregateID != "" || options.hasEnd():
		return errNoPublishedEvents("the selection may be mistyped; to pass on an idle topic, give only the topic and a start")
	case options.Since.After(future) || options.PublishedSince.After(future):
		return errNoPublishedEvents("the start is in the future; check its time zone")
	case len(relays.unknown) > 0:
		return errNoPublishedEvents("the relays %q do not say whether they keep history; upgrade them", relays.unknown)
	case len(relays.brokerTopics) == 0:
		return errNoPublishedEvents("no relay is seen to be running and keeping history; check the topic and the time")
	case slices.Contains(relays.brokerTopics, ""):
		return errNoPublishedEvents("a relay has no route for %q; name the topic without any prefix or renaming", options.Topic)
	}
	last, err := s.Events(ctx, Query{Filter: Filter{Topic: options.Topic}, Status: Published, Limit: 1})
	if err != nil {
		return err
	}
	if len(last) > 0 {
		missing, err := options.Inbox.db.Inbox(options.Consumer).Unrecorded(ctx, []uuid.UUID{last[0].ID})
		if err != nil || len(missing) == 0 {
			return err
		}
	}
	return awaitNoLag(ctx, options, relays.brokerTopics)
}

// awaitNoLag waits until the consumer, subscribed under one of a topic's names, is owed nothing and has nothing in hand.
func awaitNoLag(ctx context.Context, options AwaitOptions, brokerTopics []string) error {
	for isWaiting := false; ; isWaiting = true {
		overview, err := options.Inbox.db.Overview(ctx)
		if err != nil {
			return fmt.Errorf("%w: %w", errNoPublishedEvents("the consumer %q is not seen to have caught up", options.Consumer),
				cmp.Or(ctx.Err(), err))
		}
		running := slices.DeleteFunc(subscriptionStatuses(overview.Subscriptions), func(s SubscriptionStatus) bool {
			return s.Consumer != options.Consumer || !slices.Contains(brokerTopics, s.Topic) || s.Processes == 0
		})
		switch {
		case len(running) == 0:
			return errNoPublishedEvents(
				"no running consumer %q reports on the topic %q; check both names with `outbox consumers`",
				options.Consumer, brokerTopics[0])
		case !slices.ContainsFunc(running, mayBeOwed):
			return nil
		case !isWaiting:
			options.warn("history has no such events; waiting for the consumer to report that its broker owes it nothing")
		}
		retry.Sleep(ctx, statusInterval) // If ctx ends, the next call fails.
	}
}

func mayBeOwed(s SubscriptionStatus) bool {
	return s.LagMessages == nil || *s.LagMessages > 0 || s.InHand > 0
}
