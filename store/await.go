package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// AwaitOptions say what [Store.AwaitConsumer] waits for.
type AwaitOptions struct {
	// Filter selects published events, and must name the Consumer and the Topic.
	Filter
	// Inbox is the store that has the consumer's inbox, its record of received messages. Nil means the
	// store on which AwaitConsumer is called.
	Inbox *Store
	// Progress, if set, is called at the start and after each look at the inbox.
	Progress func(done, total int)
	// RequireMirror has the call wait until some relay is running and every one says that it mirrors the topic.
	// Set it for a cut-over. Without it, the call waits only while some relays mirror the topic and others do not.
	RequireMirror bool
	// Warn, if set, is told which relays the call is waiting for, and why a success may not be enough for a cut-over.
	Warn func(warning string)
}

func (o AwaitOptions) warn(format string, args ...any) {
	if o.Warn != nil {
		o.Warn(fmt.Sprintf(format, args...))
	}
}

// AwaitConsumer waits until a consumer's inbox has taken in every matching event that was published before the
// call, and returns their number. An event that the inbox has parked, to be handled later, counts as taken in.
//
// It is the gate for moving a consumer to another broker, so it checks the relays first: see
// [AwaitOptions.RequireMirror]. It fails if a relay keeps no history. If nothing matches, it returns 0 only
// on evidence that the topic is idle, and not that a name is mistyped or the history is gone.
func (s *Store) AwaitConsumer(ctx context.Context, options AwaitOptions) (int, error) {
	options.Inbox = cmp.Or(options.Inbox, s)
	if options.Consumer == "" || options.Consumer == AnyConsumer || options.Topic == "" {
		return 0, errors.New("outbox: name one consumer and one topic to wait for")
	}
	inHistory := options.Filter
	inHistory.Consumer = "" // The filter is for the outbox's history, not for the consumer's parked messages.
	selection, err := s.resolve(ctx, inHistory)
	if err = cmp.Or(err, options.Inbox.CheckSchema(ctx)); err != nil {
		return 0, err
	}
	// The relays come first, since what one publishes to the old broker alone must be in the history that is read next.
	relays, err := s.awaitRelays(ctx, options)
	if err != nil {
		return 0, err
	}
	total, err := s.awaitPublished(ctx, options, selection)
	if err == nil && total == 0 {
		err = s.awaitIdle(ctx, options, relays)
	}
	if err == nil && options.RequireMirror {
		err = s.checkStillMirrored(ctx, options.Topic)
	}
	if err != nil {
		return 0, err
	}
	return total, nil
}

// awaitPublished waits until the consumer has a record of each selected event, and returns their number.
func (s *Store) awaitPublished(ctx context.Context, options AwaitOptions, selection driver.Selection) (int, error) {
	missing, err := s.db.PublishedIDs(ctx, selection, MaxReplay)
	total := len(missing)
	switch {
	case errors.Is(err, driver.ErrTooMany):
		return 0, fmt.Errorf("outbox: more than %d events match; "+
			"select only those published since a time when the consumer was up to date", MaxReplay)
	case err != nil || total == 0:
		return 0, err
	}
	inbox, progress := options.Inbox.db.Inbox(options.Consumer), orNoProgress(options.Progress)
	for pause := time.Duration(0); len(missing) > 0; pause = 250 * time.Millisecond {
		progress(total-len(missing), total)
		retry.Sleep(ctx, pause) // If ctx ends, the next call fails.
		stillMissing, err := inbox.Unrecorded(ctx, missing)
		if err != nil {
			return 0, fmt.Errorf("outbox: consumer %q has yet to take in %d of %d events, such as %s: %w",
				options.Consumer, len(missing), total, missing[0], cmp.Or(ctx.Err(), err))
		}
		if pause == 0 && len(stillMissing) == total {
			options.warn("the consumer %q has taken in none of them yet; if that is odd, check its name with `outbox consumers`",
				options.Consumer)
		}
		missing = stillMissing
	}
	progress(total, total)
	return total, nil
}
