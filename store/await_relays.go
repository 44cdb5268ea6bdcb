package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/support/retry"
)

// This file has what [Store.AwaitConsumer] checks of the relays. A consumer may leave the old broker only if every later
// event also goes to the new one. But the call also serves as a plain test that a consumer has caught up, where nobody mirrors:
//
//	The live relays              Without RequireMirror   With it
//	all mirror the topic         goes on                 goes on
//	some do, and some do not     waits                   waits
//	none does, or none runs      warns                   waits
//	some do not say              warns                   waits

// statusInterval is the pause between looks at an overview, which takes several queries.
const statusInterval = 500 * time.Millisecond

// topicRelays is the live relays' names, sorted by what they report about one topic.
type topicRelays struct {
	topic string
	// Each relay is in one of these. An unknown one is of the first release, or has only just started.
	mirroring, notMirroring, unknown []string
	withoutHistory                   []string
	// brokerTopics holds the names that the topic has at the relays' brokers, and "" for a relay with no route for it.
	brokerTopics []string
}

func (s *Store) relaysOf(ctx context.Context, topic string) (topicRelays, error) {
	relays := topicRelays{topic: topic}
	overview, err := s.db.Overview(ctx)
	if err != nil {
		return relays, err
	}
	for _, relay := range overview.Relays {
		setup := relay.Report.Setup
		if setup == nil {
			relays.unknown = append(relays.unknown, relay.Name)
			continue
		}
		brokerTopic, isMirrored := setup.Destination(topic)
		relays.brokerTopics = append(relays.brokerTopics, brokerTopic)
		if isMirrored {
			relays.mirroring = append(relays.mirroring, relay.Name)
		} else {
			relays.notMirroring = append(relays.notMirroring, relay.Name)
		}
		if !setup.KeepsHistory {
			relays.withoutHistory = append(relays.withoutHistory, relay.Name)
		}
	}
	return relays, nil
}

// doubt says why the topic is not known to be mirrored by every relay, or returns "".
func (r topicRelays) doubt() string {
	switch {
	case len(r.notMirroring) > 0:
		return fmt.Sprintf("the relays %q do not mirror the topic %q", r.notMirroring, r.topic)
	case len(r.unknown) > 0:
		return fmt.Sprintf("the relays %q do not say whether they mirror; upgrade them", r.unknown)
	case len(r.mirroring) == 0:
		return "no relay is running"
	}
	return ""
}

// awaitRelays follows the table at the top of this file, and returns the relays as it last saw them.
func (s *Store) awaitRelays(ctx context.Context, options AwaitOptions) (topicRelays, error) {
	for waitingBecause := ""; ; retry.Sleep(ctx, statusInterval) {
		relays, err := s.relaysOf(ctx, options.Topic)
		switch {
		case err != nil && waitingBecause != "":
			return relays, fmt.Errorf("outbox: %s: %w", waitingBecause, cmp.Or(ctx.Err(), err))
		case err != nil && (options.RequireMirror || ctx.Err() != nil):
			return relays, err
		case err != nil: // A role that may read only the history and the inbox is enough to see a consumer catch up.
			options.warn("the relays could not be checked: %v", err)
			return relays, nil
		}
		doubt, isHalfway := relays.doubt(), len(relays.mirroring) > 0 && len(relays.notMirroring) > 0
		if doubt == "" || !isHalfway && !options.RequireMirror {
			if doubt != "" {
				options.warn("this shows whether the consumer has caught up, but not that it can change brokers: %s", doubt)
			}
			return relays, relays.checkHistory(options)
		}
		if doubt != waitingBecause {
			waitingBecause = doubt
			options.warn("waiting, because %s", doubt)
		}
	}
}

// checkHistory fails if a relay is publishing events that the call should wait for, and leaves no trace of them.
// A filter with ids or an end may select only events from before that relay, so it gets a warning.
func (r topicRelays) checkHistory(options AwaitOptions) error {
	if len(r.withoutHistory) == 0 {
		return nil
	}
	trouble := fmt.Sprintf("the relays %q keep no history, so what they publish cannot be checked", r.withoutHistory)
	if options.IDs == nil && !options.hasEnd() || options.RequireMirror {
		return errors.New("outbox: " + trouble + "; restart them with a retention")
	}
	options.warn("%s", trouble)
	return nil
}

func (o AwaitOptions) hasEnd() bool { return !o.Until.IsZero() || o.OlderThan > 0 }

// checkStillMirrored fails if a relay that does not mirror has started during the wait for the consumer.
func (s *Store) checkStillMirrored(ctx context.Context, topic string) error {
	relays, err := s.relaysOf(ctx, topic)
	if doubt := relays.doubt(); err == nil && doubt != "" {
		return fmt.Errorf("outbox: the relays changed during the wait, so run it again: %s", doubt)
	}
	return err
}
