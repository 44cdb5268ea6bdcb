package sqlite

import (
	"context"
	"fmt"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// horizon is the [sqlstore.Horizon] of one session. Writers take turns, so no event can appear below the last committed sequence.
type horizon struct{ settled int64 }

func (engine) NewHorizon(ctx context.Context, c sqlstore.Conn) (sqlstore.Horizon, error) {
	h := &horizon{}
	return h, h.Advance(ctx, c)
}

func (h *horizon) Settled() int64 { return h.settled }

func (h *horizon) Advance(ctx context.Context, c sqlstore.Conn) error {
	var last int64
	if _, err := c.One(ctx, "SELECT seq FROM sqlite_sequence WHERE name = 'outbox_events'", &last); err != nil {
		return err
	}
	if last < h.settled {
		return fmt.Errorf("%w: the sequence went back from %d to %d", driver.ErrLeaseLost, h.settled, last)
	}
	h.settled = last
	return nil
}
