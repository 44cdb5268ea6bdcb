package store

import (
	"context"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// MaxDeadGroups is the most groups that [Store.DeadGroups] returns.
const MaxDeadGroups = 100

// DeadGroup is the dead letters of one topic that have the same error.
type DeadGroup struct {
	// Consumer is empty for the relays' dead letters.
	Consumer  string `json:"consumer,omitempty"`
	Topic     string `json:"topic"`
	LastError string `json:"last_error"`
	Count     int64  `json:"count"`
	// LatestAt is when the last of them became a dead letter.
	LatestAt time.Time `json:"latest_at"`
}

// DeadGroups counts the matching dead letters by their errors, and returns the largest groups, largest first. With
// [Filter.Consumer] they are that consumer's, and otherwise the relays'.
func (s *Store) DeadGroups(ctx context.Context, filter Filter) ([]DeadGroup, error) {
	selection, err := s.resolve(ctx, filter)
	if err != nil {
		return nil, err
	}
	groups, err := s.db.DeadGroups(ctx, selection, MaxDeadGroups)
	return convertEach(groups, func(g driver.DeadGroup) DeadGroup {
		g.LatestAt = g.LatestAt.UTC()
		return DeadGroup(g)
	}), err
}

// CountDead returns how many dead letters (events that are tried no more) match. They are what
// [Store.RetryDead] and [Store.DiscardDead] would change. To list them, use [Store.Events].
//
// CountDead, RetryDead and DiscardDead also take an event that is failing and not yet dead, if [Filter.IDs] names it,
// since some failures use up no attempts and so never end in a dead letter. With [Filter.Consumer], they work on the
// messages that the consumer's inbox has parked (stored for later), and take any that IDs names, even a discarded one.
func (s *Store) CountDead(ctx context.Context, filter Filter) (int64, error) {
	selection, err := s.resolve(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.CountDead(ctx, selection)
}

// RetryDead makes the matching dead letters pending again, with no attempts used, and returns their
// number. Each goes out before the later events of its topic and aggregate id that are waiting for it.
func (s *Store) RetryDead(ctx context.Context, filter Filter) (int64, error) {
	selection, err := s.resolveForChange(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.RetryDead(ctx, selection)
}

// DiscardDead gives up on the matching dead letters, and returns their number. The events that were waiting for them
// go on. The outbox's own dead letters move to its history table, and a consumer's stay parked until pruned.
func (s *Store) DiscardDead(ctx context.Context, filter Filter) (int64, error) {
	selection, err := s.resolveForChange(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.DiscardDead(ctx, selection)
}
