package forwarder

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

// flaw is what is wrong with one event.
type flaw int

const (
	sound flaw = iota
	refusedForGood
	refusedForNow
	looksLikeOutage
	leaderless
)

var flawOutcomes = map[flaw]error{
	refusedForGood: transports.ErrRejected, refusedForNow: errors.New("try later"), leaderless: transports.ErrPartitionUnavailable,
}

// modelBroker is the state of a broker, and of a consumer who knows what to expect.
type modelBroker struct {
	keepsOrder, canPing, isDown bool
	refusing                    map[string]bool
	// owed holds each key's committed events that have yet to arrive, in the order in which they must.
	owed map[driver.Key][]*modelRow
}

// exempt takes an event out of its key's order. The event must still arrive before it leaves the table.
func (b *modelBroker) exempt(row *modelRow) {
	b.owed[row.Key] = slices.DeleteFunc(b.owed[row.Key], func(other *modelRow) bool { return other == row })
	row.mayRepeat = true
}

// modelTransport is one relay's connection to the broker.
type modelTransport struct {
	*simulation
	relay *modelRelay
	// concurrency is that of a destination which takes events one by one, or 0.
	concurrency int
}

func (m modelTransport) Traits() transports.Traits {
	return transports.Traits{KeepsOrder: m.broker.keepsOrder, MaxSingleRequests: m.concurrency}
}

func (m modelTransport) Ping(context.Context) error {
	if !m.broker.canPing {
		return errors.ErrUnsupported
	}
	m.relay.park(always)
	if m.broker.isDown {
		return transports.ErrUnavailable
	}
	return nil
}

func (m modelTransport) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	if !time.Now().Before(m.relay.session.expiresAt) {
		m.failf("%s began a batch after its lease had run out", m.relay.name)
	}
	if m.concurrency > 0 && len(messages) != 1 {
		m.failf("%s sent %d events at once to a destination that takes them one by one", m.relay.name, len(messages))
	}
	rows := make([]*modelRow, len(messages))
	for i, message := range messages {
		sequence, err := strconv.ParseInt(message.Message.Metadata[outbox.HeaderSequence], 10, 64)
		if err != nil {
			panic(err)
		}
		rows[i] = m.store.row(sequence)
	}
	m.relay.linger()
	outcomes := m.deliver(rows)
	m.relay.linger()
	if slices.Contains(outcomes, transports.ErrUnavailable) && m.chance(4) {
		m.strike("a batch times out")
		m.relay.await(ctx.Done(), time.Time{}, nil, nil)
	}
	return outcomes
}

func (m modelTransport) deliver(rows []*modelRow) []error {
	isReplyLost := m.chance(15)
	isCut := m.broker.isDown || slices.ContainsFunc(rows, func(row *modelRow) bool { return row.flaw == looksLikeOutage })
	outcomes := make([]error, len(rows))
	failed := map[driver.Key]bool{}
	for i, row := range rows {
		switch {
		case isCut:
			outcomes[i] = transports.ErrUnavailable
		case failed[row.Key] && m.broker.keepsOrder:
			outcomes[i] = transports.ErrNotSent
		case m.broker.refusing[row.Topic] || m.chance(40):
			outcomes[i] = transports.ErrTopicRefused
		case m.chance(100):
			outcomes[i] = transports.ErrThrottled
		case row.flaw != sound:
			outcomes[i] = flawOutcomes[row.flaw]
			row.guilty = row.flaw != leaderless
		default:
			m.land(row, isReplyLost)
		}
		failed[row.Key] = outcomes[i] != nil
		if isReplyLost {
			outcomes[i] = transports.ErrUnavailable
		}
		m.tracef("%s publishes %d of %v: %v", m.relay.name, row.Sequence, row.Key, outcomes[i])
	}
	return outcomes
}

// land checks an arrival. A relay that has lost its lease may add duplicates, but must keep the order too.
func (m modelTransport) land(row *modelRow, isReplyLost bool) {
	isOwner := !m.relay.session.isOver
	switch owed := m.broker.owed[row.Key]; {
	case len(owed) > 0 && owed[0] == row:
		m.broker.owed[row.Key] = owed[1:]
	case slices.Contains(owed, row):
		m.failf("event %d of %v overtook %d", row.Sequence, row.Key, owed[0].Sequence)
	case isOwner && !row.mayRepeat:
		m.failf("event %d was sent again though its acknowledgement arrived", row.Sequence)
	}
	row.delivered = true
	if !isOwner {
		m.strike("a former owner publishes")
		return
	}
	row.mayRepeat = isReplyLost
	for _, other := range m.relays {
		if other.session != nil && other.session.isOver && !other.session.hasLeft {
			m.strike("a relay publishes while another has lost its lease")
		}
	}
}
