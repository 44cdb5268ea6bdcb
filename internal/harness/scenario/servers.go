package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/outbox/outbox/conformance/target"
)

// This file has the actions (the steps that scenarios perform while events flow) that kill
// or switch over a server, through the functions in target.Faults.

// whileKilled kills a server, calls during, and restarts the server even if during fails or ctx has ended.
func (r *runner) whileKilled(ctx context.Context, kill target.Kill, during func() error) error {
	restart, err := kill(ctx, r.TopicNames[0])
	if err != nil {
		return fmt.Errorf("inject the fault: %w", err)
	}
	return errors.Join(during(), restart(context.WithoutCancel(ctx)))
}

// withUnreadEvents stops the consumer, has some events published, and then injects a fault. Those events have
// left the outbox, so they are lost unless the broker keeps them. A consumer is running again when it returns.
func (r *runner) withUnreadEvents(ctx context.Context, fault func() error) (err error) {
	defer func() { err = errors.Join(err, r.ensureConsumer()) }()
	err = cmp.Or(r.consumer.Stop(), r.writeToManyKeys(ctx), r.AwaitPublished(ctx))
	r.consumer = nil
	if err != nil {
		return err
	}
	return fault()
}

// killBroker kills the whole broker while it holds unread events, and starts a consumer while it is down.
// The consumer catches up first. Otherwise a broker that keeps nothing could lose nearly every event, if the
// writers were quick, and its verdict would look like that of a run in which nothing was ever delivered.
func (r *runner) killBroker(ctx context.Context) error {
	if err := r.awaitFlow(ctx, 0); err != nil {
		return err
	}
	return r.withUnreadEvents(ctx, func() error {
		return r.whileKilled(ctx, r.faults.KillBroker, func() error {
			return cmp.Or(r.ensureConsumer(), r.awaitFailedBatches(ctx, r.pastMaxAttempts()))
		})
	})
}

// killLeader kills one node of a cluster, alternately while the consumer is reading, and while it is
// stopped and the broker holds unread events. Every key must flow again while the node is still down.
func (r *runner) killLeader(ctx context.Context) error {
	fault := func() error {
		disturbances := func() int64 { return r.Publishing.FailedBatches.Load() + r.ToBroker.Hangups.Load() }
		before := disturbances()
		return r.whileKilled(ctx, r.faults.KillLeader, func() error {
			// While the consumer is stopped, it may be that no client is connected to the node, and so none notices.
			noticed := func() bool { return r.consumer == nil || disturbances() > before }
			err := r.Await(ctx, "a client to notice the loss", noticed)
			return errors.Join(err, r.ensureConsumer(), r.writeToManyKeys(ctx), r.AwaitPublished(ctx), r.awaitFlow(ctx, 0))
		})
	}
	r.leaderKills++
	if r.leaderKills%2 == 1 {
		return fault()
	}
	return r.withUnreadEvents(ctx, fault)
}

// killDatabase kills and restarts the database, and checks that it has crashed instead of shutting down cleanly.
func (r *runner) killDatabase(ctx context.Context) error {
	if err := r.Sandbox.WatchForCrash(ctx); err != nil {
		return err
	}
	err := r.whileKilled(ctx, r.faults.KillDatabase, func() error {
		return r.Await(ctx, "the database to be down", func() bool { return r.Sandbox.Ping(ctx) != nil })
	})
	r.Sandbox.Reset()
	return cmp.Or(err, r.AwaitQuery(ctx, "signs of a crash, which a clean restart does not leave", r.Sandbox.HasCrashed))
}

// switchDatabase promotes a standby, and needs events to flow again while the former primary is still
// up. It discards the writers' connections, as a service would, and those of r.Sandbox, through which
// the scenario inspects the database. The relays must find the new primary by themselves.
func (r *runner) switchDatabase(ctx context.Context) error {
	former, err := r.Sandbox.PrimaryID(ctx)
	if err != nil {
		return err
	}
	return r.whileKilled(ctx, r.faults.SwitchDatabase, func() error {
		r.Sandbox.Reset()
		r.WriterPool.Reset()
		err := r.AwaitQuery(ctx, "another server to be the primary", func(ctx context.Context) (bool, error) {
			current, err := r.Sandbox.PrimaryID(ctx)
			return current != former, err
		})
		if err != nil {
			return err
		}
		return cmp.Or(r.writeToManyKeys(ctx), r.AwaitPublished(ctx), r.awaitFlow(ctx, 0))
	})
}
