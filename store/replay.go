package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// MaxReplay is the most events in one replay, whose ids are held in memory.
	MaxReplay = 5_000_000
	// replayStep is how many events one transaction copies.
	replayStep = 1000
)

// ReplayOptions say what [Store.Replay] sends again.
type ReplayOptions struct {
	Filter
	// Discarded selects discarded events instead of published ones.
	Discarded bool
	// DryRun counts the matching events, and queues none.
	DryRun bool
	// Progress, if set, is called at the start and after each step.
	Progress func(done, total int)
}

// ReplayResult is what [Store.Replay] did.
type ReplayResult struct {
	Matched int `json:"matched"`
	// Queued counts the copies that were made. It leaves out matched events that were deleted from history meanwhile.
	Queued int `json:"queued"`
}

// Replay puts copies of past events back in the outbox, in their original order, for the relays to publish. A
// copy is the same message, with the same id, time and sequence, so a consumer that drops duplicates will drop
// it. Copies go behind what is pending, and may be mixed with new events of the same topic and aggregate id.
// Events that [Store.Erase] has erased do not match.
//
// It works in steps. If it is interrupted, the finished steps stay done. It refuses while an earlier replay's copy of a
// matching event is still unpublished, since the copies of older events would be queued behind it, out of order.
func (s *Store) Replay(ctx context.Context, options ReplayOptions) (result ReplayResult, err error) {
	if options.Consumer != "" {
		return result, errors.New("outbox: a replay goes to every consumer; leave Consumer out, or retry its dead letters")
	}
	selection, err := s.resolveForChange(ctx, options.Filter)
	if err != nil {
		return result, err
	}
	ids, err := s.db.IDsToReplay(ctx, selection, options.Discarded, MaxReplay)
	if errors.Is(err, driver.ErrTooMany) {
		return result, fmt.Errorf("outbox: more than %d events match; "+
			"replay them in several time ranges, earliest first", MaxReplay)
	}
	result.Matched = len(ids)
	if err != nil || options.DryRun {
		return result, err
	}
	progress, done := orNoProgress(options.Progress), 0
	progress(done, len(ids))
	for step := range slices.Chunk(ids, replayStep) {
		queued, err := s.db.Requeue(ctx, step)
		if err != nil {
			return result, err
		}
		result.Queued += queued
		done += len(step)
		progress(done, len(ids))
	}
	return result, nil
}

func orNoProgress(progress func(done, total int)) func(done, total int) {
	if progress == nil {
		return func(int, int) {}
	}
	return progress
}
