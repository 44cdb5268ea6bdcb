package forwarder

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// recorders is how many batches move to history at once. That costs the database
	// several times as much as reading them, so one would set the pace.
	recorders = 2
	// recordPause gathers a trickle of acknowledgements into few commits. It delays no
	// event, but a crash sends that much more again.
	recordPause = 10 * time.Millisecond
	// lockedPause is the wait before rows that somebody had locked are tried again.
	lockedPause = time.Second
)

// evenShards is one recorder's half of a flood.
const evenShards driver.Shards = 0x5555_5555_5555_5555

// takeAcknowledged returns events to record, or else when to ask again if nothing changes
// before then. They stay in the buffer, and so out of every read, until recorded is called.
//
// A shard is with one recorder at a time, so that what a crash sends again ends with a key's latest event.
// Only a locked row is passed.
func (s *schedule) takeAcknowledged(now time.Time) (refs []driver.Ref, retryAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lockedUntil.IsZero() && !now.Before(s.lockedUntil) {
		s.acknowledged, s.locked, s.lockedUntil = append(s.locked, s.acknowledged...), nil, time.Time{}
	}
	shards := ^s.recording
	switch isFlood := len(s.acknowledged) >= s.sizes.batch; {
	case len(s.acknowledged) == 0:
		return nil, s.lockedUntil
	case !isFlood && now.Before(s.recordAt) && s.hasRoom():
		return nil, s.recordAt
	case isFlood && s.recording == 0:
		if shards = evenShards; !shards.Has(s.acknowledged[0].Shard) {
			shards = ^evenShards
		}
	}
	s.acknowledged = slices.DeleteFunc(s.acknowledged, func(e *event) bool {
		taken := len(refs) < s.sizes.batch && shards.Has(e.Shard)
		if taken {
			refs, s.recording = append(refs, e.Ref), s.recording|driver.Only(e.Shard)
		}
		return taken
	})
	if len(refs) > 0 {
		s.recordAt = now.Add(recordPause)
	}
	return refs, time.Time{}
}

// recorded keeps the events with a locked row in the buffer, to be recorded later. If their
// shard is to be given up, they are left to its next owner, who sends them again.
func (s *schedule) recorded(events []driver.Ref, locked ...int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range events {
		e := s.events[ref.Sequence]
		s.recording &^= driver.Only(e.Shard)
		s.forget(e)
		if slices.Contains(locked, ref.Sequence) && !s.isEnding && !s.surplus.Has(e.Shard) {
			bare := &event{Record: driver.Record{Ref: ref, Shard: e.Shard}, isLocked: true}
			s.events[ref.Sequence], s.locked = bare, append(s.locked, bare)
			s.lockedCount, s.lockedUntil = s.lockedCount+1, cmp.Or(s.lockedUntil, s.recordAt.Add(lockedPause))
		}
	}
}

// end gives the locked events one last try.
func (s *schedule) end(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isEnding, s.lockedUntil = true, now
}

// record moves acknowledged events to history, until the senders have finished and none is left.
func (t *term) record(grace context.Context, sent <-chan struct{}, lastError *error) {
	for {
		finishing := isClosed(sent)
		if finishing {
			t.schedule.end(time.Now())
		}
		events, retryAt := t.schedule.takeAcknowledged(time.Now())
		switch {
		case len(events) > 0:
			t.recordable.raise() // There may be enough for another recorder too.
			t.recordBatch(grace, sent, events, lastError)
		case !finishing:
			t.env.await(sent, retryAt, t.recordable, nil)
		case retryAt.IsZero():
			return
		default:
			t.env.await(nil, retryAt, nil, nil)
		}
	}
}

// recordBatch gives up only once the term is ending. The events are then sent again.
func (t *term) recordBatch(grace context.Context, sent <-chan struct{}, events []driver.Ref, lastError *error) {
	for failures := 1; ; failures++ {
		err := call(grace, func(ctx context.Context) error {
			return t.source.Acknowledge(ctx, events, t.config.Retention != KeepNothing)
		})
		locked, isLocked := errors.AsType[driver.LockedError](err)
		if isLocked {
			t.log.rowsLocked(locked)
			err = nil
		}
		if t.schedule.note(lastError, err); err == nil {
			t.log.recording.Recovered()
			t.schedule.recorded(events, locked.Sequences...)
			t.readable.raise()
			return
		}
		t.log.recording.Failed(err)
		if isFatal(err) && isClosed(sent) || !t.env.sleep(grace, t.env.outageDelay(failures)) {
			t.log.unrecorded()
			return
		}
	}
}
