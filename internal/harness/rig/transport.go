package rig

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/transports"
)

// Publishing counts what the relays in this process publish, and can make their batches fail in part.
type Publishing struct {
	// Acknowledged counts the messages that the broker has accepted, and LastAcknowledged is the time of the latest.
	Acknowledged     atomic.Int64
	LastAcknowledged atomic.Pointer[time.Time]
	// Batches counts the batches that have begun, and so gives each a number.
	Batches atomic.Int64
	// FailedBatches counts the batches with any failure, and LastFailedBatch is the number that
	// Batches gave to the batch that failed most recently.
	FailedBatches, LastFailedBatch atomic.Int64

	// FailPartly, while it is set, fails about a third of the messages of each batch, and every
	// later message in the batch that has the key of a failed one.
	FailPartly atomic.Bool
	// PartlyAccepted counts the batches in which FailPartly has failed some messages and the broker has accepted others.
	PartlyAccepted atomic.Int64

	mu sync.Mutex
	// unanswered counts, by a message's id, its requests that had a connection, and then timed out or lost it.
	unanswered map[string]int
}

// noteUnanswered is for a transport that sends each message in a request of its own.
func (p *Publishing) noteUnanswered(messages []transports.Message, outcomes []error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unanswered == nil {
		p.unanswered = map[string]int{}
	}
	for i, outcome := range outcomes[:min(len(outcomes), len(messages))] {
		if isUnanswered(outcome) {
			p.unanswered[messages[i].Message.UUID]++
		}
	}
}

// isUnanswered reports whether an outcome is unclassified, and is neither an answer nor a failure to connect.
func isUnanswered(outcome error) bool {
	if outcome == nil || errors.Is(outcome, transports.ErrUnavailable) {
		return false
	}
	if failed, found := errors.AsType[*net.OpError](outcome); found {
		return failed.Op != "dial"
	}
	// Package http does not export its error for a pooled connection that turns out to be closed.
	return errors.Is(outcome, context.DeadlineExceeded) || errors.Is(outcome, io.EOF) ||
		errors.Is(outcome, io.ErrUnexpectedEOF) || strings.Contains(outcome.Error(), "closed idle connection")
}

// RepeatedlyUnanswered counts the messages that an endpoint, such as a webhook's, has left unanswered more than once. A relay
// may rightly blame those, since it cannot tell two short outages from an event that makes its handler hang or hang up.
func (p *Publishing) RepeatedlyUnanswered() (messages int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, times := range p.unanswered {
		if times > 1 {
			messages++
		}
	}
	return messages
}

func (p *Publishing) record(batch int64, outcomes []error, messages int) {
	acknowledged := 0
	for _, outcome := range outcomes {
		if outcome == nil {
			acknowledged++
		}
	}
	if acknowledged > 0 {
		now := time.Now()
		p.LastAcknowledged.Store(&now)
	}
	p.Acknowledged.Add(int64(acknowledged))
	if acknowledged < messages {
		p.LastFailedBatch.Store(batch)
		p.FailedBatches.Add(1)
	}
}

// faultyTransport wraps one relay's transport, to count its batches and to inject the faults that a network proxy cannot.
type faultyTransport struct {
	transports.Transport
	publishing     *Publishing
	publishTimeout time.Duration
	// killed fails every later batch, so that a killed relay publishes nothing even if its transport bypasses the proxy.
	killed atomic.Bool
	// frozen, while it is set, makes each batch wait before it is sent.
	frozen atomic.Pointer[freeze]
}

// freeze is one suspension of a relay.
type freeze struct {
	// holdsBatch is set once a batch is waiting.
	holdsBatch atomic.Bool
	// resumed is closed when the suspension ends.
	resumed chan struct{}
}

var errInjected = fmt.Errorf("%w: an injected fault", transports.ErrUnavailable)

func (t *faultyTransport) PublishBatch(ctx context.Context, messages []transports.Message) (outcomes []error) {
	batch := t.publishing.Batches.Add(1)
	if frozen := t.frozen.Load(); frozen != nil {
		frozen.holdsBatch.Store(true)
		<-frozen.resumed
		// A real process can freeze just after checking its deadline, and then sends when it wakes. A new deadline mimics that.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), t.publishTimeout)
		defer cancel()
	}
	switch {
	case t.killed.Load():
		return slices.Repeat([]error{errInjected}, len(messages))
	case t.publishing.FailPartly.Load():
		outcomes = t.publishPartly(ctx, messages)
	default:
		outcomes = t.Transport.PublishBatch(ctx, messages)
	}
	if t.Traits().MaxSingleRequests > 0 {
		t.publishing.noteUnanswered(messages, outcomes)
	}
	t.publishing.record(batch, outcomes, len(messages))
	return outcomes
}

// publishPartly withholds a sixth of the messages, and sends another sixth but reports them as failed. In both cases it
// withholds the batch's later messages with the same key, since a transport must not store a message behind one that failed.
func (t *faultyTransport) publishPartly(ctx context.Context, messages []transports.Message) []error {
	const withhold, loseReply = 0, 1 // Each message rolls a six-sided die, and these two results make it fail.
	outcomes := make([]error, len(messages))
	seed := maphash.MakeSeed()
	failedKeys := map[[2]string]bool{}
	var sent []transports.Message
	var positions []int // positions[i] is the index of sent[i] in messages.
	for i, m := range messages {
		key := [2]string{m.Topic, m.Key}
		die := maphash.Comparable(seed, i) % 6
		withheld := failedKeys[key] || die == withhold
		if withheld || die == loseReply {
			failedKeys[key] = true
			outcomes[i] = errInjected
		}
		if !withheld {
			sent = append(sent, m)
			positions = append(positions, i)
		}
	}
	if len(sent) > 0 {
		for i, outcome := range t.Transport.PublishBatch(ctx, sent) {
			if outcome != nil {
				outcomes[positions[i]] = outcome
			}
		}
	}
	// Where each batch is one message, the requests that are under way together are what is partly accepted.
	if len(failedKeys) > 0 && (slices.Contains(outcomes, nil) || t.Traits().MaxSingleRequests > 0) {
		t.publishing.PartlyAccepted.Add(1)
	}
	return outcomes
}
