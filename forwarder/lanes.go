package forwarder

// How lanes work.
//
// One scan of the outbox table, the main scan, normally reads all topics. It starts after a sequence number, the floor,
// which rises as events are read. A lane is a topic that the main scan leaves out, and that is read apart, from floors of
// its own. A topic with a weight, a configured share of the relay's throughput, always has a lane. Any other topic gets one
// when the broker refuses it, so that its backlog neither fills the relay's in-memory buffer nor keeps the main floor down.
// So does a topic whose slow destination has used up its allowance in the buffer, as allowance.go describes.
//
// For example, the main floor is at 500 when the broker refuses event 480 of the topic "mail":
//
//  1. The relay drops the unsent mail events from its buffer, and gives mail a paused lane with a floor of 479.
//  2. The main scan goes on without mail, and reaches 9000. Meanwhile the lane is probed, at growing intervals:
//     one event is read and sent. Each time that it is refused, the lane's floor goes back to 479.
//  3. A probe is published, so the lane resumes, and is read in full batches.
//  4. When the lane's floor has reached the main floor, the lane is removed, and the main scan reads mail again.

import (
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// refusalMemory is how long a lane is kept, counted from when its last probe was due, if the broker has
// refused its topic and has taken no event of the topic since. While the lane exists, another refusal
// continues the backoff instead of starting it again.
const refusalMemory = time.Minute

// lanes knows from where each topic is read, and which topics are paused.
type lanes struct {
	delays delays
	// main is the floors of all topics that have no lane. There is a floor for each shard, one of the 64
	// groups into which events are divided.
	main    floors
	byTopic map[string]*lane
}

type lane struct {
	floors floors
	// weight is the topic's [TopicConfig.Weight], or 0 if the lane exists only for a while.
	weight int
	// A paused lane is read only to probe it with one event, and not before probeAt.
	isPaused bool
	probeAt  time.Time
	// refusals counts the refusals since the topic last took an event, and reason is the error text of the latest refusal.
	refusals int
	reason   string
	// isReadStale is set if events of the topic were dropped after its latest read began. That read skipped them,
	// so its records would overtake them and its floor would pass them.
	isReadStale bool
}

func newLanes(topics map[string]TopicConfig, delays delays) lanes {
	byTopic := map[string]*lane{}
	for topic, config := range topics {
		if config.Weight > 0 {
			byTopic[topic] = &lane{weight: config.Weight}
		}
	}
	return lanes{delays: delays, byTopic: byTopic}
}

// setApart returns a topic's lane, and gives it one at the main floors if it has none. A main scan that is under way
// then counts for nothing on this topic.
func (ls *lanes) setApart(topic string) *lane {
	if ls.byTopic[topic] == nil {
		ls.byTopic[topic] = &lane{floors: ls.main}
	}
	return ls.byTopic[topic]
}

// pause stops reading a topic that the broker has refused, apart from probes. It reports whether this is
// the first refusal since the topic last took an event. The caller must call rewindTopic for each event
// that it drops from the buffer, so that the event is read again.
func (ls *lanes) pause(topic, reason string, now time.Time) (isFirst bool) {
	l := ls.setApart(topic)
	l.refusals++
	l.reason = reason
	l.isPaused = true
	l.isReadStale = true
	l.probeAt = now.Add(ls.delays.outageDelay(l.refusals))
	return l.refusals == 1
}

// resume notes that a topic has taken an event, and reports whether the topic had been refusing them.
func (ls *lanes) resume(topic string) (wasRefusing bool) {
	l := ls.byTopic[topic]
	if l == nil || l.refusals == 0 {
		return false
	}
	l.isPaused = false
	l.refusals = 0
	return true
}

func (ls *lanes) isPaused(topic string) bool {
	l := ls.byTopic[topic]
	return l != nil && l.isPaused
}

// pausedTopics returns the paused topics in no particular order.
func (ls *lanes) pausedTopics() (topics []string) {
	for topic, l := range ls.byTopic {
		if l.isPaused {
			topics = append(topics, topic)
		}
	}
	return topics
}

// pauseReasons maps up to limit paused topics to the reason that the broker gave.
func (ls *lanes) pauseReasons(limit int) map[string]string {
	reasons := map[string]string{}
	for topic, l := range ls.byTopic {
		if l.isPaused && len(reasons) < limit {
			reasons[topic] = l.reason
		}
	}
	return reasons
}

// rewind lowers the floors of the shards for every topic. No read may be under way, since its result would
// raise the floors again.
func (ls *lanes) rewind(shards driver.Shards, to int64) {
	ls.main.rewind(shards, to)
	for _, l := range ls.byTopic {
		l.floors.rewind(shards, to)
	}
}

// rewindTopic lowers the floors of a topic that has just been paused.
func (ls *lanes) rewindTopic(topic string, shards driver.Shards, to int64) {
	ls.byTopic[topic].floors.rewind(shards, to)
}

// merge returns to the main scan the topics that have resumed and caught up with it, if there is room for their events.
func (ls *lanes) merge(shards driver.Shards, hasRoom func(topic string) bool, now time.Time) {
	for topic, l := range ls.byTopic {
		keepsBackoff := l.refusals > 0 && now.Sub(l.probeAt) <= refusalMemory
		if l.weight == 0 && !l.isPaused && !keepsBackoff && l.floors.hasReached(&ls.main, shards) && hasRoom(topic) {
			delete(ls.byTopic, topic)
		}
	}
}

// planRound adds to a round, the list of reads that take turns, the scans that cover every topic once. It leaves out the paused
// topics whose probe is not due, and returns when the first of those probes is due, or the zero time if it left out none.
func (ls *lanes) planRound(r *round, shards driver.Shards, now time.Time) (nextProbe time.Time) {
	var resumed []string
	for _, topic := range slices.Sorted(maps.Keys(ls.byTopic)) {
		switch l := ls.byTopic[topic]; {
		case !l.isPaused && l.weight > 0:
			for _, group := range l.floors.groups(shards) {
				r.add(turn{kind: laneScan, shards: group, topics: []string{topic}, credit: l.weight * creditPerBatch})
			}
		case !l.isPaused:
			resumed = append(resumed, topic)
		case now.Before(l.probeAt):
			nextProbe = earliest(nextProbe, l.probeAt)
		default:
			r.add(turn{kind: probeScan, shards: shards, topics: []string{topic}})
		}
	}
	for _, group := range ls.main.groups(shards) {
		r.add(turn{kind: mainScan, shards: group})
	}
	// One scan serves all resumed topics, since after an outage there can be thousands.
	if len(resumed) > 0 {
		for _, group := range ls.lowestFloors(resumed).groups(shards) {
			r.add(turn{kind: laneScan, shards: group, topics: resumed})
		}
	}
	return nextProbe
}

// lowestFloors returns, for each shard, the lowest floor among the topics' lanes.
func (ls *lanes) lowestFloors(topics []string) *floors {
	lowest := ls.byTopic[topics[0]].floors
	for _, topic := range topics[1:] {
		for shard, floor := range ls.byTopic[topic].floors {
			lowest[shard] = min(lowest[shard], floor)
		}
	}
	return &lowest
}

// beginScan returns the scan for a turn, one planned read of a round. The caller fills in the scan's
// Limits. It returns false if the turn has lost its point since the round was planned, because its topics
// were paused or resumed, or the relay is giving up its shards.
func (ls *lanes) beginScan(t turn, active driver.Shards, now time.Time) (driver.Scan, bool) {
	scan := driver.Scan{Shards: t.shards & active}
	if t.kind == mainScan {
		scan.Floor = ls.main.lowest(scan.Shards)
		scan.Topics, scan.Except = slices.Collect(maps.Keys(ls.byTopic)), true
		return scan, scan.Shards != 0
	}
	for _, topic := range t.topics {
		l := ls.byTopic[topic]
		isProbeDue := l.isPaused && !now.Before(l.probeAt)
		if t.kind == probeScan && isProbeDue || t.kind == laneScan && !l.isPaused {
			l.isReadStale = false
			scan.Topics = append(scan.Topics, topic)
		}
	}
	if len(scan.Topics) == 0 {
		return scan, false
	}
	scan.Floor = ls.lowestFloors(scan.Topics).lowest(scan.Shards)
	return scan, scan.Shards != 0
}

// accepts reports whether the records of a topic that a scan has returned may enter the buffer. They may
// not if the topic was paused during the scan, since older events of the topic were dropped from the buffer
// then, and these records would overtake them.
func (ls *lanes) accepts(kind turnKind, topic string) bool {
	l := ls.byTopic[topic]
	return l == nil || kind != mainScan && !l.isReadStale
}

// finishScan raises the floors that a scan has covered, and after a probe's scan sets the time of the next probe.
func (ls *lanes) finishScan(kind turnKind, scan driver.Scan, page driver.Page, now time.Time) {
	if kind == mainScan {
		ls.main.advance(scan.Shards, page.Floor)
		return
	}
	for _, topic := range scan.Topics {
		l := ls.byTopic[topic]
		if l.isReadStale {
			continue
		}
		l.floors.advance(scan.Shards, page.Floor)
		switch {
		case kind != probeScan:
		case len(page.Records) > 0:
			l.probeAt = now.Add(ls.delays.outageDelay(l.refusals))
		case !page.More:
			l.isPaused = false // The topic has no event to probe with, so its next event will show whether it works.
		}
	}
}
