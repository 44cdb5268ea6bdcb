package scenario

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/internal/harness/rig"
)

// neighbours are further tenants: rigs that have writers and a consumer, and no relays of their own. The relays of
// the scenario's rig serve them, so every fault of those relays strikes all the tenants at once.
type neighbours []*writers

// openNeighbours starts the writers and the consumers. The caller must close the result, even after an error.
func openNeighbours(ctx context.Context, config Config, scenario Scenario) (opened neighbours, _ error) {
	for i := range uint64(config.Neighbours) { //nolint:gosec // It is a small count.
		tenant, err := rig.Open(ctx, scenario.rigConfig(config.Rig))
		if err != nil {
			return opened, err
		}
		w, err := newWriters(tenant, config.Dialector, config.Seed+1+i, scenario.skew)
		if err != nil {
			return opened, errors.Join(err, tenant.Close())
		}
		opened = append(opened, w)
		w.target.Store(int64(config.Events / 2))
		w.start(ctx)
		tenant.StartConsumer()
	}
	return opened, nil
}

func (n neighbours) names() (names []string) {
	for _, w := range n {
		names = append(names, w.rig.Name)
	}
	return names
}

// drain has each neighbour commit a number of events in all, stops its writers, and waits for the relays to publish them.
func (n neighbours) drain(ctx context.Context, events int) (err error) {
	for _, w := range n {
		err = errors.Join(err, w.writeUpTo(ctx, events, events))
		_ = w.stop() // A failed write is in the history, and is judged there.
		err = errors.Join(err, w.rig.AwaitPublished(ctx))
	}
	return err
}

// judge checks each neighbour's history, once the relays have stopped.
func (n neighbours) judge(ctx context.Context, options history.Options) (err error) {
	for i, w := range n {
		verdict, unfinished := w.rig.Finish(ctx, nil, options)
		if broken := errors.Join(verdict.Err(), unfinished); broken != nil {
			err = errors.Join(err, fmt.Errorf("neighbour %d: %w", i+1, broken))
		}
	}
	return err
}

func (n neighbours) close() (err error) {
	for _, w := range n {
		_ = w.stop() // As in drain.
		err = errors.Join(err, w.rig.Close())
	}
	return err
}
