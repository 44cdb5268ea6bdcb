package forwarder

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/outbox/outbox/internal/driver"
)

// term is a relay's work during one session with the store, which lasts from when the relay joins the other
// relays until it stops or loses its lease, the timed claim on its share of the events. A reader goroutine
// reads events, senders publish them, acknowledgers record them as published, one goroutine extends the
// lease, and one enqueues scheduled events. One planner decides what is read, sent and acknowledged next. When the
// session ends, all that the term knew goes with it, and the next term starts afresh from the table.
type term struct {
	*Forwarder
	session driver.Session
	planner *planner
	lease   lease
	// isReading is set while the reader waits for the store to return events, or the list of keys that were
	// set aside and are due to be read again. The lease is extended only while it is set.
	isReading atomic.Bool

	// listener brings the store's hints of new events.
	listener *listener
	// The term's goroutines raise these signals when they may have made work for one another.
	wakeReader, wakeAcknowledger signal
	// topicLog is held while pauses and resumptions of topics are logged, so that two senders cannot reorder the lines.
	topicLog    sync.Mutex
	deadLetters chan<- DeadLetter
}

func newTerm(f *Forwarder, session driver.Session, listener *listener, deadLetters chan<- DeadLetter) *term {
	t := &term{
		Forwarder: f, session: session, planner: newPlanner(f.config, f.sizes, f.parts, f.env),
		listener: listener, wakeReader: newSignal(), wakeAcknowledger: newSignal(),
		deadLetters: deadLetters,
	}
	t.planner.buffer.share.budget = f.budget
	return t
}

// run returns nil when ctx ends, or else the reason why the session cannot go on. Either way it first waits for the batches
// in flight, and acknowledges what was published. Calls to the store and the broker run under grace, which outlasts ctx.
func (t *term) run(ctx, grace context.Context) error {
	defer t.planner.buffer.share.close()
	sending, stopSending := context.WithCancel(ctx)
	sendersDone := make(chan struct{})
	senderGroup, acknowledgerGroup := t.env.newGroup(), t.env.newGroup()
	for i, o := range t.planner.outlets.all {
		sender{t, o, t.log.outlets[i]}.start(sending, grace, senderGroup, o.senders)
	}
	for number := range acknowledgers {
		acknowledgerGroup.Go(func() { acknowledger{t, number, sendersDone}.run(grace) })
	}
	// The senders need the lease, so it is kept for as long as they may start a batch.
	senderGroup.Go(func() { t.keepLease(sending) })
	senderGroup.Go(func() { t.enqueueDue(sending) })

	r := reader{term: t}
	err := r.run(ctx, grace)
	stopSending()
	senderGroup.Wait()
	close(sendersDone)
	acknowledgerGroup.Wait()
	if err != nil {
		return err
	}
	// The session is still good, so the failures of the last batches can be stored.
	if err := r.writeHolds(grace); err != nil {
		t.log.database.Failed(err)
	}
	return nil
}
