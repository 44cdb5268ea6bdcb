package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/harness/rig"
)

var errOwnDialer = fmt.Errorf("%w: the transport does not connect through the dial function that it is given", ErrNotRun)

// awaitFailures waits until some more batches have failed than had before.
func (s *stage) awaitFailures(ctx context.Context, before int64, more int) error {
	return s.AwaitZero(ctx, "publishing to fail", func() int { return int(before-s.Sends.Failed.Load()) + more })
}

func failBrokerNetwork(mode proxy.Mode) strike {
	return func(s *stage, ctx context.Context) error {
		if !s.RelaysDial() {
			return errOwnDialer
		}
		failed, struck := s.Sends.Failed.Load(), s.ToBroker.Hits.Load()
		s.ToBroker.Set(mode)
		defer s.Heal()
		if mode == proxy.Cut {
			// A batch under way may lose only its reply, which would not show up a relay that marks too early.
			begun := s.Sends.Begun.Load()
			if err := s.Await(ctx, "a batch begun after the cut to fail", func() bool { return s.Sends.LastFailed.Load() > begun }); err != nil {
				return err
			}
		}
		return cmp.Or(s.awaitFailures(ctx, failed, 1), s.Await(ctx, "the fault to hit a transfer", func() bool { return s.ToBroker.Hits.Load() > struck }))
	}
}

// writeInOutage leaves the relays nothing but their own retries to wake them.
func (s *stage) writeInOutage(ctx context.Context) error {
	if err := s.passBy(ctx, "before the outage"); err != nil {
		return err
	}
	if !s.RelaysDial() {
		return errOwnDialer
	}
	failed := s.Sends.Failed.Load()
	s.ToBroker.Set(proxy.Cut)
	defer s.Heal()
	if _, err := s.write(ctx, rig.Write{Keys: []int{0}}); err != nil {
		return err
	}
	return s.awaitFailures(ctx, failed, s.Relay.MaxAttempts+1)
}

// failDatabaseNetwork strikes just as a writer commits, and lasts until every lease has run out.
func failDatabaseNetwork(mode proxy.Mode) strike {
	return func(s *stage, ctx context.Context) error {
		struck, ended := make(chan struct{}), make(chan rig.Written, 1)
		go func() {
			written, _ := s.write(ctx, rig.Write{Keys: []int{s.Keys}, BeforeEnd: func() {
				s.ToDatabase.Set(mode)
				close(struck)
			}})
			ended <- written
		}()
		select {
		case <-struck:
		case written := <-ended:
			if written.Outcome == history.RolledBack {
				return written.Err
			}
			ended <- written
		}
		err := s.AwaitSQL(ctx, "the relays' leases to run out", "NOT EXISTS (SELECT FROM trial.outbox_relays WHERE expires_at > now())")
		s.Heal()
		if written := <-ended; mode != proxy.Stall && written.Outcome != history.CommitUnknown {
			return errors.Join(err, fmt.Errorf("the fault missed a commit, which ended as %s", written.Outcome))
		}
		return err
	}
}

// during kills a server, and restarts it after a wait, however that ends.
func (s *stage) during(ctx context.Context, kill target.Kill, wait func() error) error {
	restart, err := kill(ctx, s.TopicNames[0])
	if err != nil {
		return fmt.Errorf("inject the fault: %w", err)
	}
	return errors.Join(wait(), restart(context.WithoutCancel(ctx)))
}

// withUnread runs a fault while the broker holds events that only it can still deliver.
func (s *stage) withUnread(ctx context.Context, fault func() error) error {
	err := cmp.Or(s.consumer.Stop(), s.floodAll(ctx), s.AwaitPublished(ctx))
	if s.consumer = nil; err == nil {
		err = fault()
	}
	s.ensureConsumer()
	return err
}

func (s *stage) killBroker(ctx context.Context) error {
	return s.withUnread(ctx, func() error {
		return s.during(ctx, s.faults.KillBroker, func() error {
			s.ensureConsumer()
			return s.awaitFailures(ctx, s.Sends.Failed.Load(), s.Relay.MaxAttempts+1)
		})
	})
}

// killLeader strikes in turn with unread events, and with the consumer at work.
func (s *stage) killLeader(ctx context.Context) error {
	fault := func() error {
		signs := func() int64 { return s.Sends.Failed.Load() + s.ToBroker.Hangups.Load() }
		before := signs()
		return s.during(ctx, s.faults.KillLeader, func() error {
			// Without the consumer, no client need be on that node.
			err := s.Await(ctx, "a client to notice the loss", func() bool { return s.consumer == nil || signs() > before })
			s.ensureConsumer()
			// All keys must flow again while the node is still down.
			return errors.Join(err, s.floodAll(ctx), s.AwaitPublished(ctx), s.awaitFlow(ctx, 0))
		})
	}
	if s.leaderKills++; s.leaderKills%2 == 1 {
		return fault()
	}
	return s.withUnread(ctx, fault)
}

func (s *stage) floodAll(ctx context.Context) error {
	keys := make([]int, 200)
	for i := range keys {
		keys[i] = i
	}
	_, err := s.write(ctx, rig.Write{Keys: keys})
	return err
}

func (s *stage) killDatabase(ctx context.Context) error {
	// Only a crash empties an unlogged table.
	if _, err := s.Pool.Exec(ctx, s.SQL("DROP TABLE IF EXISTS trial.canary; CREATE UNLOGGED TABLE trial.canary AS SELECT")); err != nil {
		return err
	}
	err := s.during(ctx, s.faults.KillDatabase, func() error {
		return s.Await(ctx, "the database to be down", func() bool { return s.Pool.Ping(ctx) != nil })
	})
	s.Pool.Reset()
	return cmp.Or(err, s.AwaitSQL(ctx, "signs of a crash, which a clean restart does not leave", "NOT EXISTS (SELECT FROM trial.canary)"))
}

// switchDatabase needs events to flow again while the former primary is still up. The writers'
// pool and the rig's own are emptied here, as a service would. The relays must follow by themselves.
func (s *stage) switchDatabase(ctx context.Context) error {
	const startTime = "extract(epoch FROM pg_postmaster_start_time())::text"
	var former string
	if err := s.Pool.QueryRow(ctx, "SELECT "+startTime).Scan(&former); err != nil {
		return err
	}
	return s.during(ctx, s.faults.SwitchDatabase, func() error {
		s.Pool.Reset()
		s.WriterPool.Reset()
		if err := s.AwaitSQL(ctx, "another server to be the primary", startTime+" <> $1", former); err != nil {
			return err
		}
		return cmp.Or(s.floodAll(ctx), s.AwaitPublished(ctx), s.awaitFlow(ctx, 0))
	})
}
