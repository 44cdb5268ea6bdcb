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
}

// AwaitConsumer waits until a consumer's inbox has taken in every matching event that was published before the
// call, and returns their number. An event that the inbox has parked, to be handled later, counts as taken in.
//
// Call it before moving a consumer to another broker, to know that nothing is left on the old one. So that it
// cannot succeed by mistake, it fails if nothing matches, as when no history of published events is kept.
func (s *Store) AwaitConsumer(ctx context.Context, options AwaitOptions) (int, error) {
	consumer, consumersStore := options.Consumer, cmp.Or(options.Inbox, s)
	if consumer == "" || consumer == AnyConsumer || options.Topic == "" {
		return 0, errors.New("outbox: name one consumer and one topic to wait for")
	}
	options.Consumer = "" // The filter is for the outbox's history, not for the consumer's parked messages.
	selection, err := s.resolve(ctx, options.Filter)
	if err = cmp.Or(err, consumersStore.CheckSchema(ctx)); err != nil {
		return 0, err
	}
	missing, err := s.db.PublishedIDs(ctx, selection, MaxReplay)
	total := len(missing)
	switch {
	case errors.Is(err, driver.ErrTooMany):
		return 0, fmt.Errorf("outbox: more than %d events match; "+
			"select only those published since a time when the consumer was up to date", MaxReplay)
	case err != nil:
		return 0, err
	case total == 0:
		return 0, errors.New("outbox: history has no such published events; " +
			"check the topic and the time, and that the relays keep history")
	}
	inbox, progress := consumersStore.db.Inbox(consumer), orNoProgress(options.Progress)
	for pause := time.Duration(0); len(missing) > 0; pause = 250 * time.Millisecond {
		progress(total-len(missing), total)
		retry.Sleep(ctx, pause) // If ctx ends, the next call fails.
		stillMissing, err := inbox.Unrecorded(ctx, missing)
		if err != nil {
			return 0, fmt.Errorf("outbox: consumer %q has yet to take in %d of %d events, such as %s: %w",
				consumer, len(missing), total, missing[0], cmp.Or(ctx.Err(), err))
		}
		missing = stillMissing
	}
	progress(total, total)
	return total, nil
}
