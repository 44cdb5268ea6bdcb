package forwarder

// The planner decides what a relay does next. This file has the methods that the reader calls on it. The
// reader is the one goroutine that reads events from the store, so none of these methods overlaps a read.
// The calls of the senders, the goroutines that publish, do overlap reads, which is why a read's records
// are checked again before they enter the in-memory buffer.

import (
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// read is a query for the reader to make, for one turn in a round, or list, of planned reads. The query is
// in the field keys if the turn is a keyScan, which reads particular keys, and otherwise in the field scan.
type read struct {
	turn turn
	scan driver.Scan
	keys *driver.KeyScan
}

// updateShards applies the store's latest word on which shards (groups of keys) the relay owns, and how many it should own.
func (s *planner) updateShards(share driver.Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gained, shed := s.shards.update(share)
	if gained != 0 {
		s.lanes.rewind(gained, 0)
		s.poller.pollNow()
		s.held.listNow()
	}
	if shed != 0 {
		s.dropSurplus()
	}
}

// dropSurplus drops the unsent events of the shards that are to be handed over, which their next owner will read.
// The caller holds the mutex.
func (s *planner) dropSurplus() {
	surplus := s.shards.surplus()
	for queue := range s.buffer.queues() {
		if surplus.Has(queue.shard) {
			s.buffer.dropUnsent(queue)
		}
	}
	s.buffer.chargeShare()
	s.held.stopDraining(func(held driver.HeldKey) bool { return surplus.Has(held.Shard) })
}

// takeSurplus returns the shards to hand over: those beyond the relay's fair share that have no event left in the buffer.
// It returns none while a hold, a row that hides one key from the ordinary scans, is yet to be written or released.
func (s *planner) takeSurplus() driver.Shards {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards.surplus() == 0 || s.held.hasWrites() {
		return 0
	}
	return s.shards.takeSurplus(s.buffer.shards())
}

// takeHoldWrites returns the holds to write and the holds to release. The caller must do both before it reads again, or else
// end the relay's session with the store and start afresh, since a scan against outdated holds could skip or reorder events.
func (s *planner) takeHoldWrites() (holds []driver.Hold, releases []driver.HeldKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held.takeWrites()
}

// wantsDueKeys reports whether to list the holds that have come due, and if so of which shards and without which topics.
func (s *planner) wantsDueKeys(now time.Time) (shards driver.Shards, exceptTopics []string, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards.active() == 0 || !s.held.wantsList(now) {
		return 0, nil, false
	}
	if len(s.unlistedTopics) > 0 {
		draining := s.countDraining()
		maps.DeleteFunc(s.unlistedTopics, func(_ string, o *outlet) bool { return draining[o] <= o.allowance.maxDraining/2 })
	}
	return s.shards.active(), slices.AppendSeq(s.lanes.pausedTopics(), maps.Keys(s.unlistedTopics)), true
}

// countDraining counts each outlet's draining keys. The caller holds the mutex.
func (s *planner) countDraining() map[*outlet]int {
	counts := map[*outlet]int{}
	for key := range s.held.drainingKeys() {
		counts[s.outlets.of(key.Topic)]++
	}
	return counts
}

// postponeDueKeys puts off the next listing of the holds that have come due.
func (s *planner) postponeDueKeys(until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.postponeList(until)
}

// startDraining takes in the keys whose holds have come due. Each is then draining: it is read on its own
// until it has caught up.
func (s *planner) startDraining(due []driver.HeldKey, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	draining, listed := s.countDraining(), len(due)
	due = slices.DeleteFunc(due, func(held driver.HeldKey) bool {
		o := s.outlets.of(held.Topic)
		if o.allowance.maxDraining == 0 || s.held.isDraining(held.Key) {
			return false
		}
		if draining[o] >= o.allowance.maxDraining {
			s.unlistedTopics[held.Topic] = o
			return true
		}
		draining[o]++
		return false
	})
	s.held.startDraining(due, s.lanes.isPaused, now)
	if len(due) < listed {
		s.held.postponeList(now.Add(s.held.listInterval)) // Other outlets' holds may have been behind those in the list.
	}
}

// noteNotification has the table polled soon. It is called when the store sends a notification of new events.
func (s *planner) noteNotification(now time.Time, next outlook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.poller.noteNotification(now, next)
}

// nextRead returns a read, or else when to ask again if nothing changes before then. The zero time stands for never.
func (s *planner) nextRead(now time.Time) (*read, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mayBeCrowded && slices.ContainsFunc(s.outlets.all, s.isCrowded) {
		s.holdCrowdingKeys()
	}
	switch {
	case s.held.hasWrites():
		return nil, now // The store must have these writes before the next scan, and the reader makes them first.
	case s.shards.active() == 0 || !s.buffer.hasRoom():
		return nil, time.Time{}
	}
	if next := s.takeTurn(now); next != nil {
		return next, time.Time{}
	}
	s.planRound(now)
	if next := s.takeTurn(now); next != nil {
		return next, time.Time{}
	}
	return nil, s.poller.nextPoll()
}

// isCrowded reports whether an outlet sends one event of a key per round trip, and has no room to read more. A key
// with a long backlog could then set the pace for all. The caller holds the mutex.
func (s *planner) isCrowded(o *outlet) bool {
	return !o.keepsOrder && (!s.buffer.hasRoom() || !o.allowance.fitsRead())
}

// holdCrowdingKeys makes room for the crowded outlets, by dropping the newer events of each key that has too many
// and holding the key. The caller holds the mutex.
func (s *planner) holdCrowdingKeys() {
	s.mayBeCrowded = false
	crowded := map[*outlet]bool{}
	for _, o := range s.outlets.all {
		crowded[o] = s.isCrowded(o)
	}
	for queue := range s.buffer.queues() {
		if crowded[queue.outlet] && !s.held.isDraining(queue.key) && s.buffer.trim(queue) {
			s.held.holdCrowding(queue.key)
		}
	}
	s.buffer.chargeShare()
}

// planRound lines up a read of the draining keys and, if a poll is due, a scan of every topic. The caller holds the mutex.
func (s *planner) planRound(now time.Time) {
	s.lanes.merge(s.shards.active(), s.outlets.mayRead, now)
	if s.held.anyDraining() {
		s.round.add(turn{kind: keyScan})
	}
	if s.poller.begin(now) {
		nextProbe := s.lanes.planRound(&s.round, s.shards.active(), now)
		s.poller.pollBy(nextProbe)
	}
}

// takeTurn returns the round's next read that is still worth making, or nil if none is left. The caller holds the mutex.
func (s *planner) takeTurn(now time.Time) *read {
	for t, ok := s.nextTurn(); ok; t, ok = s.nextTurn() {
		var next *read
		if t.kind == keyScan {
			next = s.beginKeyScan(t)
		} else {
			next = s.beginScan(t, now)
		}
		if next != nil {
			return next
		}
	}
	return nil
}

// nextTurn returns a turn that has waited for room and now has it, or else the round's next. The caller holds the mutex.
// A turn that is partly done goes on first, or its topic would get less than its weight's share.
func (s *planner) nextTurn() (turn, bool) {
	if s.round.hasTurnUnderWay() {
		return s.round.next()
	}
	for _, o := range s.outlets.all {
		if t, ok := o.allowance.nextTurn(); ok {
			return t, true
		}
	}
	return s.round.next()
}

// beginKeyScan returns a read of the draining keys that need more events, or nil. The caller holds the mutex.
func (s *planner) beginKeyScan(t turn) *read {
	keys := s.held.planScan(func(key driver.Key) bool {
		isLow, allowance := s.buffer.isRunningLow(key), &s.outlets.of(key.Topic).allowance
		if isLow && !allowance.fitsRead() {
			allowance.wait(t)
			return false
		}
		return isLow
	})
	if keys == nil {
		return nil
	}
	keys.Limits = s.buffer.readLimits(slices.Min(keys.Floors))
	for _, key := range keys.Keys {
		s.outlets.of(key.Topic).allowance.narrow(&keys.Limits)
	}
	s.buffer.share.beginRead(&keys.Limits)
	return &read{turn: t, keys: keys}
}

// beginScan returns the read for any other turn, or nil if it has lost its point. The caller holds the mutex.
func (s *planner) beginScan(t turn, now time.Time) *read {
	t.topics = s.topicsWithRoom(t)
	scan, ok := s.lanes.beginScan(t, s.shards.active(), now)
	if !ok {
		return nil
	}
	scan.Limits = s.buffer.readLimits(scan.Floor)
	for _, topic := range t.topics {
		s.outlets.of(topic).allowance.narrow(&scan.Limits)
	}
	s.buffer.share.beginRead(&scan.Limits)
	if t.kind == probeScan {
		scan.Events = 1
	}
	return &read{turn: t, scan: scan}
}

// topicsWithRoom returns those of a turn's topics that may be read now, and has the others wait. The caller holds the mutex.
func (s *planner) topicsWithRoom(t turn) (topics []string) {
	left := map[*allowance][]string{}
	for _, topic := range t.topics {
		switch allowance := &s.outlets.of(topic).allowance; {
		case allowance.fitsRead(), t.kind == probeScan && allowance.fitsEvent():
			topics = append(topics, topic)
		case t.kind == laneScan:
			left[allowance] = append(left[allowance], topic)
		}
	}
	for allowance, waiting := range left {
		t.topics = waiting
		allowance.wait(t)
	}
	return topics
}

// finishRead takes in the page that a read has returned. A read that failed needs no call: it has moved no
// floor, the sequence number after which the next scan starts.
func (s *planner) finishRead(r *read, page driver.Page, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayBeCrowded = true
	admit := func(record driver.Record) { s.admit(record, now.Add(record.QueuedAt.Sub(page.Now))) }
	if r.turn.kind == keyScan {
		s.held.finishScan(r.keys, page, admit)
	} else {
		for _, record := range page.Records {
			if r.turn.kind == mainScan && !s.outlets.of(record.Topic).allowance.fitsEvent() {
				s.lanes.setApart(record.Topic)
			}
			// Older events of the key or the topic may have been dropped from the buffer during the read,
			// and this record must not overtake them.
			if !s.held.hasUnwrittenHold(record.Key) && s.lanes.accepts(r.turn.kind, record.Topic) {
				admit(record)
			}
		}
		s.lanes.finishScan(r.turn.kind, r.scan, page, now)
		s.round.charge(r.turn, page)
		s.poller.afterScan(page, now)
		if r.turn.kind == probeScan {
			s.poller.pollNow() // A poll finds out when the next probe is due.
		}
	}
	if page.RewindTo != nil {
		// A long transaction that the floors had passed has ended, and may have committed events below them.
		s.lanes.rewind(s.shards.active(), *page.RewindTo)
		s.held.rewind(*page.RewindTo)
		s.poller.pollNow()
	}
}

// admit puts an event in the buffer, and queues its key to be sent unless the key has unpublished events
// there already. The caller holds the mutex.
func (s *planner) admit(record driver.Record, queuedAt time.Time) {
	o := s.outlets.of(record.Topic)
	queue, isNew := s.buffer.add(record, queuedAt, o)
	if !isNew {
		return
	}
	if s.lanes.isPaused(record.Topic) {
		o.blame.isolate(queue) // The event tests a topic that the broker has refused, so it goes in a batch alone.
	}
	o.sendQueue.push(queue)
}
