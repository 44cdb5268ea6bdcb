package forwarder

import (
	"context"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/retry"
	"github.com/outbox/outbox/internal/source"
)

const (
	// recorders is how many batches move to history at once. That costs the database
	// several times as much as reading them, so one would set the pace.
	recorders = 2
	// recordPause gathers a trickle of acknowledgements into few commits. It delays no
	// event, but a crash sends that much more again.
	recordPause = 10 * time.Millisecond
)

// takeAcknowledged returns events to record, or else when to ask again if nothing changes
// before then. They stay in the buffer, and so out of every read, until recorded is called.
func (s *schedule) takeAcknowledged(now time.Time) ([]source.Ref, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := min(len(s.acknowledged), s.sizes.batch)
	switch {
	case count == 0:
		return nil, time.Time{}
	case now.Before(s.recordAt) && count < s.sizes.batch && s.hasRoom():
		return nil, s.recordAt
	}
	refs := make([]source.Ref, count)
	for i, e := range s.acknowledged[:count] {
		refs[i] = e.Ref
	}
	s.acknowledged, s.recordAt = slices.Delete(s.acknowledged, 0, count), now.Add(recordPause)
	return refs, time.Time{}
}

func (s *schedule) recorded(events []source.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range events {
		s.forget(s.events[ref.Sequence])
	}
}

// record moves acknowledged events to history, until the senders have finished and none is left.
func (t *term) record(grace context.Context, sent <-chan struct{}) {
	for {
		finishing := isClosed(sent)
		events, retryAt := t.schedule.takeAcknowledged(time.Now())
		switch {
		case len(events) > 0:
			t.recordable.raise() // There may be enough for another recorder too.
			t.recordBatch(grace, sent, events)
		case !finishing:
			select {
			case <-t.recordable:
			case <-alarm(retryAt):
			case <-sent:
			}
		case retryAt.IsZero():
			return
		default:
			<-alarm(retryAt)
		}
	}
}

// recordBatch gives up only once the term is ending. The events are then sent again.
func (t *term) recordBatch(grace context.Context, sent <-chan struct{}, events []source.Ref) {
	for failures := 1; ; failures++ {
		err := call(grace, func(ctx context.Context) error {
			return t.source.Acknowledge(ctx, events, t.config.Retention != KeepNothing)
		})
		if t.schedule.note(&t.schedule.recordError, err); err == nil {
			t.schedule.recorded(events)
			t.readable.raise()
			return
		}
		t.log.database.Failed(err)
		if isFatal(err) && isClosed(sent) || !retry.Sleep(grace, retry.OutageDelay(failures)) {
			t.log.unrecorded(len(events))
			return
		}
	}
}
