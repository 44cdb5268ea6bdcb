package store

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// InboxRecord is an inbox's record that its consumer has taken an event in. The consumer has handled the
// event, unless [Store.Events] finds it among that consumer's parked messages, or [Store.Erase] has deleted it from those.
type InboxRecord struct {
	Consumer string    `json:"consumer"`
	ID       uuid.UUID `json:"id"`
	// At is when the event was first handled or parked.
	At time.Time `json:"at"`
}

// InboxRecords returns the records that the inboxes in this database have of some events, in no particular order.
func (s *Store) InboxRecords(ctx context.Context, ids ...uuid.UUID) ([]InboxRecord, error) {
	if err := s.CheckSchema(ctx); err != nil || len(ids) == 0 {
		return nil, err
	}
	records, err := s.db.InboxRecords(ctx, ids)
	return convertEach(records, func(i driver.InboxRecord) InboxRecord { return InboxRecord{i.Consumer, i.ID, i.At.UTC()} }), err
}
