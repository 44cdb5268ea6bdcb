package store

import "context"

// CountDead returns how many dead letters match, which is what [Store.RetryDead] and
// [Store.DiscardDead] would change. To list them, use [Store.Events].
//
// All three also take an event that is failing and not yet dead, if [Filter.IDs] names it,
// since some failures use up no attempts and so never end in a dead letter. With
// [Filter.Consumer], they take any parked message that is named, even a discarded one.
func (s *Store) CountDead(ctx context.Context, filter Filter) (int64, error) {
	selection, err := s.resolve(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.CountDead(ctx, selection)
}

// RetryDead makes the matching dead letters pending again, with no attempts used, and
// returns their number. Each goes out before the events that are held behind it.
func (s *Store) RetryDead(ctx context.Context, filter Filter) (int64, error) {
	selection, err := s.resolveForChange(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.RetryDead(ctx, selection)
}

// DiscardDead gives up on the matching dead letters, and returns their number. The events
// behind them go on. A relay's dead letters move to history, and a consumer's stay parked until pruned.
func (s *Store) DiscardDead(ctx context.Context, filter Filter) (int64, error) {
	selection, err := s.resolveForChange(ctx, filter)
	if err != nil {
		return 0, err
	}
	return s.db.DiscardDead(ctx, selection)
}
