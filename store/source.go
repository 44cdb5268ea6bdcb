package store

import (
	"context"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/primary"
)

// Source is how this module's other packages reach the store. Applications have no use
// for it, and what it returns is not covered by the compatibility promise.
func (s *Store) Source() driver.Source { return inner{s} }

// inner keeps the methods for relays, inboxes, the GORM plugin and the doctor out of Store's API.
type inner struct{ store *Store }

var _ driver.Driver = inner{}

func (r inner) Pool() *primary.Pool { return r.store.pool }

func (r inner) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	cutoff, err := r.store.ago(ctx, olderThan)
	if err != nil {
		return 0, err
	}
	return r.store.pruneBefore(ctx, cutoff, nil)
}
