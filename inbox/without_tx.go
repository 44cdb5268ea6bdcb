package inbox

import (
	"context"
	"slices"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// NoTx is what the handlers of an inbox from [NewWithoutTx] get in a transaction's place.
type NoTx struct{}

// NewWithoutTx returns an inbox for handlers that call another service. They hold no transaction or connection while
// they run, and a message is recorded only after its handler has returned. A crash in between repeats it, so each message
// is handled at least once: pass its id on as an idempotency key. Order, retries and dead letters are as in any inbox.
//
// It does not touch the database.
func NewWithoutTx(events *store.Store, config Config) (*Inbox[NoTx], error) {
	if events == nil {
		return nil, errNil
	}
	return newInbox[NoTx](events, driver.Of(events).HandlerPool(nil), nil, config)
}

// handleWithoutTx checks that it is the messages' turn, runs their handler, and then records them.
func (c *consumer) handleWithoutTx(
	ctx context.Context, arrivals []*arrival, handle func(context.Context) error,
) (outcome, error) {
	if isDue, err := withTimeout(ctx, func(ctx context.Context) (bool, error) { return c.areDue(ctx, arrivals) }); !isDue {
		return notTaken, err
	}
	if err := handle(ctx); err != nil {
		return finished, err
	}
	// The effect has happened, so it is recorded even during a shutdown, which would otherwise repeat it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	if err := c.tables.RecordHandled(ctx, refsOf(arrivals)); err != nil {
		return notTaken, err
	}
	return finished, nil
}

// areDue reports whether a transaction could take all the messages now.
func (c *consumer) areDue(ctx context.Context, arrivals []*arrival) (bool, error) {
	if first := arrivals[0]; first.isParked {
		next, err := c.tables.Next(ctx, first.Topic, first.Key)
		return next != nil && next.ID == first.ID, err
	}
	standings, err := c.tables.Standings(ctx, refsOf(arrivals))
	return err == nil && !slices.ContainsFunc(standings, func(s driver.Standing) bool { return s.IsRecorded || s.IsHeld }), err
}
