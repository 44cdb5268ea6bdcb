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

// AwaitOptions say what [Store.AwaitConsumer] waits for.
type AwaitOptions struct {
	// Filter selects published events, and must name the Consumer and the Topic.
	Filter
	// Inbox is the consumer's store, if that is not this one.
	Inbox *Store
	// Progress, if set, is called at the start and after each look at the inbox.
	Progress func(done, total int)
}

// AwaitConsumer waits until a consumer's inbox has taken in every matching event that
// was published before the call, and returns their number. A parked event counts.
//
// It is the gate for moving a consumer to another broker. So that it cannot pass by
// mistake, it fails if nothing matches, as when history is not kept.
func (s *Store) AwaitConsumer(ctx context.Context, options AwaitOptions) (int, error) {
	consumer, inbox := options.Consumer, cmp.Or(options.Inbox, s)
	if consumer == "" || consumer == AnyConsumer || options.Topic == "" {
		return 0, errors.New("outbox: name one consumer and one topic to wait for")
	}
	options.Consumer = ""
	filter, err := s.resolve(ctx, options.Filter)
	if err = cmp.Or(err, inbox.CheckSchema(ctx)); err != nil {
		return 0, err
	}
	var missing []uuid.UUID
	collectID := func(id *uuid.UUID) []any { return []any{id} }
	err = s.transact(ctx, filter.on(historyTable, "NOT discarded").
		in(fmt.Sprintf("SELECT id FROM public.outbox_history WHERE {where} LIMIT %d", MaxReplay+1)).each(collect(&missing, collectID)))
	total := len(missing)
	switch {
	case err != nil:
		return 0, err
	case total == 0:
		return 0, errors.New("outbox: history has no such published events; check the topic and the time, and that the relays keep history")
	case total > MaxReplay:
		return 0, fmt.Errorf("outbox: more than %d events match; select only those published since a time when the consumer was up to date", MaxReplay)
	}
	for pause := time.Duration(0); len(missing) > 0; pause = 250 * time.Millisecond {
		if options.Progress != nil {
			options.Progress(total-len(missing), total)
		}
		var still []uuid.UUID
		retry.Sleep(ctx, pause)
		for some := range slices.Chunk(missing, 10_000) {
			err := inbox.transact(ctx, indexesOnly, sqlOf(`
				SELECT id FROM unnest($2::uuid[]) AS wanted(id)
				WHERE NOT EXISTS (SELECT FROM public.outbox_inbox i WHERE i.consumer = $1::text AND i.id = wanted.id OFFSET 0)`,
				consumer, asUUIDs(some)).each(collect(&still, collectID)))
			if err != nil {
				return 0, fmt.Errorf("outbox: consumer %q has yet to take in %d of %d events, such as %s: %w", consumer, len(missing), total, missing[0], cmp.Or(ctx.Err(), err))
			}
		}
		missing = still
	}
	if options.Progress != nil {
		options.Progress(total, total)
	}
	return total, nil
}
