package forwarder

import (
	"context"
	"errors"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// acknowledger is a goroutine that tells the store which events the broker has taken, so that they leave
// the table. That needs no lease (the relay's timed claim on its share of the events), so an acknowledger
// finishes its work even after the lease is lost.
type acknowledger struct {
	*term
	// number is this acknowledger's index, under which its latest error is kept for the relay's status report.
	number int
	// sendersDone is closed when the senders, the goroutines that publish events, have stopped for good in this
	// term. A term is the relay's work from when it joins the other relays until it stops or loses its lease.
	sendersDone <-chan struct{}
}

// run returns when the senders are done and no published event is left for it to acknowledge. Its calls to the store use
// the context grace, which lasts a while after the relay is told to stop, so that published events are not sent again.
func (a acknowledger) run(grace context.Context) {
	for {
		isFinishing := isClosed(a.sendersDone)
		if isFinishing {
			a.planner.closeAcks(time.Now())
		}
		events, retryAt := a.planner.nextAcks(time.Now())
		switch {
		case len(events) > 0:
			a.wakeAcknowledger.raise() // There may be enough for another acknowledger too.
			a.acknowledge(grace, events)
		case !isFinishing:
			a.env.await(a.sendersDone, retryAt, a.wakeAcknowledger, nil)
		case retryAt.IsZero():
			return
		default:
			a.env.await(nil, retryAt, nil, nil)
		}
	}
}

// acknowledge tries until the store has recorded the events as published. It gives up only when grace ends, or when the
// senders are done and the error is one that waiting cannot mend. The events then stay in the table, and are sent again.
func (a acknowledger) acknowledge(grace context.Context, events []driver.Ref) {
	for failures := 1; ; failures++ {
		err := call(grace, func(ctx context.Context) error {
			return a.source.Acknowledge(ctx, events, a.config.Retention != KeepNothing)
		})
		locked, isLocked := errors.AsType[driver.LockedError](err)
		if isLocked {
			a.log.rowsLocked(locked)
			err = nil
		}
		a.planner.noteAck(a.number, err)
		if err == nil {
			a.log.acknowledging.Recovered()
			a.planner.finishAcks(events, locked.Sequences)
			a.wakeReader.raise()
			return
		}
		a.log.acknowledging.Failed(err)
		isHopeless := isFatal(err) && isClosed(a.sendersDone)
		if isHopeless || !a.env.sleep(grace, a.env.outageDelay(failures)) {
			a.log.gaveUpAcknowledging()
			return
		}
	}
}
