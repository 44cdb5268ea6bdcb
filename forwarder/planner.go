package forwarder

import (
	"slices"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// planner decides what a relay next reads from the store, sends to the broker, and acknowledges (records
// in the store as published). It does no I/O, writes no log, and takes the current time as an argument.
//
// The state is in the parts, the fields below the mutex, each of which has a file of its own and takes no lock. The
// planner holds the one mutex, and passes the consequences of each step from part to part, through their methods. A step
// is one call of a method. The steps of the reader, the goroutine that reads events, are in planner_read.go, and those
// of the senders, which publish, are in planner_send.go. The steps of acknowledging and reporting are in this file.
//
// Between steps two rules hold. First, no event is lost: every pending event of a shard (a group of keys) that the
// relay reads is either in the in-memory buffer, or above the floor (the sequence number after which its topic is
// scanned), or behind a hold (a row that sets its key aside to be read later). Second, the events that the buffer
// has of a key, a topic and an aggregate id, are always that key's oldest, so no event overtakes another.
type planner struct {
	mu     sync.Mutex
	shards ownership
	buffer buffer

	// These parts decide what to read.
	poller poller
	round  round
	lanes  lanes
	held   heldKeys
	// unlistedTopics are left out when the due holds are listed, since their outlets have all the draining keys that they may.
	unlistedTopics map[string]*outlet
	// mayBeCrowded is set if events were read since the buffer was last searched for keys that have too many.
	mayBeCrowded bool

	// The outlets decide what to send.
	outlets outlets

	ackQueue   ackQueue
	statistics statistics
	// topicChanges is the pauses and resumptions of topics that wait to be logged, in the order in which they happened.
	topicChanges []topicChange
}

func newPlanner(config Config, sizes sizes, parts transportParts, delays delays) *planner {
	buffer := newBuffer(sizes, config.MaxBufferBytes)
	outlets := newOutlets(parts, config, &buffer, delays)
	return &planner{
		unlistedTopics: map[string]*outlet{},

		buffer:   buffer,
		poller:   newPoller(config),
		lanes:    newLanes(config.Topics, delays),
		held:     newHeldKeys(sizes, outlets.keepOrder(), config.PollInterval),
		outlets:  outlets,
		ackQueue: ackQueue{batchSize: sizes.batch},
	}
}

// nextAcks returns published events to acknowledge, or else when to ask again if nothing changes before then.
// The events stay in the buffer, and so out of every read, until finishAcks is called.
func (s *planner) nextAcks(now time.Time) ([]driver.Ref, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Reads wait for room in the buffer, and other relays for the shards that this one is giving up.
	isAwaited := !s.buffer.hasRoom() || s.shards.surplus() != 0
	return s.ackQueue.take(isAwaited, now)
}

// finishAcks frees the events that the store has acknowledged, and queues those whose rows were locked to be tried again.
// If the relay is giving up a locked event's shard, the event is left to the next owner, who sends it again.
func (s *planner) finishAcks(events []driver.Ref, locked []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.buffer.chargeShare()
	for _, ref := range events {
		shard := s.buffer.remove(ref.Sequence)
		s.ackQueue.finish(shard)
		if slices.Contains(locked, ref.Sequence) && s.ackQueue.retriesLocked() && !s.shards.surplus().Has(shard) {
			s.ackQueue.pushLocked(s.buffer.addPlaceholder(ref, shard))
		}
	}
}

// closeAcks gives the events whose rows were locked one last try, as the relay stops or starts afresh. It is safe to repeat.
func (s *planner) closeAcks(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ackQueue.close(now)
}

// noteAck keeps the result of an acknowledger's latest call to the store, for the status report.
func (s *planner) noteAck(acknowledger int, result error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.statistics.noteAck(acknowledger, result)
}

// finishStep keeps the result of the reader's latest calls to the store, for the status report, and gives
// back the memory that was set aside for a read.
func (s *planner) finishStep(result error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.statistics.noteRead(result)
	s.buffer.chargeShare()
	s.buffer.share.endRead()
	if result != nil {
		s.poller.pollNow() // The failed read may have been the one that a notification asked for.
	}
}

// takeReport returns a report of the relay's lags and troubles for `outbox status`, or false if none is due.
func (s *planner) takeReport(now time.Time) (driver.Report, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.statistics.takeReport(conditions{
		hasUnpublished:   s.buffer.hasUnpublished(),
		outageReason:     s.outlets.outageReason(),
		isBlockedByLocks: s.buffer.isBlockedByLocks(),
		paused:           s.lanes.pauseReasons(maxReportedTopics),
	}, now)
}
