package forwarder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// senders is the number of batches in flight. With two, one is encoded while the broker stores the other.
const senders = 2

// term is the work of one session: a reader, the senders and the recorders, around one
// schedule. When a session ends, all that it knew goes with it.
type term struct {
	*Forwarder
	session  driver.Session
	schedule *schedule
	lease    lease
	// isReading is set while the reader waits for a scan or for the list of due keys.
	isReading atomic.Bool
	// notified is raised by the database, and the other signals by the term's own goroutines.
	notified, readable, sendable, recordable signal
	deadLetters                              chan<- DeadLetter
}

func newTerm(f *Forwarder, session driver.Session, notified signal, deadLetters chan<- DeadLetter) *term {
	return &term{
		Forwarder: f, session: session, schedule: newSchedule(f.config, f.sizes, f.transport.Traits(), f.env, f.log),
		notified: notified, readable: newSignal(), sendable: newSignal(), recordable: newSignal(), deadLetters: deadLetters,
	}
}

// run returns nil when ctx ends, or else the reason why the session cannot go on.
func (t *term) run(ctx, grace context.Context) error {
	sending, stopSending := context.WithCancel(ctx)
	sent := make(chan struct{})
	sendersDone, recordersDone := t.env.newGroup(), t.env.newGroup()
	for range senders {
		sendersDone.Go(func() { t.send(sending, grace) })
	}
	for i := range recorders {
		recordersDone.Go(func() { t.record(grace, sent, &t.schedule.recordErrors[i]) })
	}

	// The senders need the lease, so it is kept for as long as they may start a batch.
	sendersDone.Go(func() { t.keepLease(sending) })

	r := reader{term: t}
	err := r.run(ctx, grace)
	stopSending()
	sendersDone.Wait()
	close(sent)
	recordersDone.Wait()
	if err == nil {
		if err := r.writeHolds(grace); err != nil {
			t.log.database.Failed(err)
		}
	}
	return err
}

func (t *term) send(ctx, grace context.Context) {
	for ctx.Err() == nil {
		var b *batch
		var retryAt time.Time
		if now := time.Now(); t.lease.remaining(now) > 0 {
			b, retryAt = t.schedule.nextBatch(now)
		}
		if b == nil {
			t.env.await(ctx.Done(), retryAt, t.sendable, nil)
			continue
		}
		t.sendable.raise() // There may be enough for the other sender too.
		outcomes := t.publish(grace, b)
		t.meters.recordLags(grace, b, outcomes)
		t.schedule.report(b, outcomes, t.brokerHealth(ctx, outcomes), time.Now())
		t.recordable.raise()
		t.readable.raise()
	}
}

// publish returns an outcome for each event of the batch.
func (t *term) publish(ctx context.Context, b *batch) []error {
	outcomes := make([]error, len(b.events))
	messages := make([]transports.Message, 0, len(b.events))
	var malformed *key
	for i, event := range b.events {
		if event.key == malformed {
			outcomes[i] = transports.ErrNotSent
		} else if message, err := wire.Message(&event.Record, t.config.TopicPrefix); err != nil {
			outcomes[i], malformed = err, event.key
		} else {
			messages = append(messages, message)
		}
	}
	if len(messages) == 0 {
		return outcomes
	}
	ctx, cancel := context.WithTimeout(ctx, t.config.PublishTimeout)
	defer cancel()
	finish := t.meters.beginSend(ctx, messages)
	answers := t.transport.PublishBatch(ctx, messages)
	b.timedOut = ctx.Err() != nil
	if len(answers) != len(messages) {
		miscounted := fmt.Errorf("%w: the transport gave %d outcomes for %d messages", transports.ErrUnavailable, len(answers), len(messages))
		answers = slices.Repeat([]error{miscounted}, len(messages))
	}
	finish(answers)
	for i := range outcomes {
		if outcomes[i] == nil {
			outcomes[i], answers = answers[0], answers[1:]
		}
	}
	return outcomes
}

// brokerHealth asks the broker only if an outcome leaves open whose failure it was.
func (t *term) brokerHealth(ctx context.Context, outcomes []error) health {
	for _, outcome := range outcomes {
		if kind := classify(outcome); !kind.mayBeOutage() {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, min(t.config.PublishTimeout, retry.MaxOutageDelay))
		err := t.transport.Ping(ctx)
		cancel()
		switch {
		case err == nil:
			return brokerUp
		case errors.Is(err, errors.ErrUnsupported):
			return healthUnknown
		default:
			return brokerDown
		}
	}
	return healthUnknown
}
