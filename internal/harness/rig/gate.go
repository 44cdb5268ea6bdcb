package rig

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/transports"
)

// Sends watches all that the relays in this process publish.
type Sends struct {
	// Acknowledged counts messages. Failed counts batches with any failure, and Split
	// those that Splitting has made partly accepted.
	Acknowledged, Failed, Split atomic.Int64
	LastAcknowledged            atomic.Pointer[time.Time]
	// Begun numbers the batches, and LastFailed is the number of the last to fail.
	Begun, LastFailed atomic.Int64
	// Splitting fails about a third of each batch: some before they reach the broker, and some after.
	Splitting atomic.Bool
}

type freeze struct {
	struck atomic.Bool
	thaw   chan struct{}
}

// gate stands between a forwarder and its transport.
type gate struct {
	transports.Transport
	sends   *Sends
	timeout time.Duration
	dead    atomic.Bool
	frozen  atomic.Pointer[freeze]
}

var errInjected = fmt.Errorf("%w: an injected fault", transports.ErrUnavailable)

func (g *gate) PublishBatch(ctx context.Context, messages []transports.Message) (outcomes []error) {
	number := g.sends.Begun.Add(1)
	if frozen := g.frozen.Load(); frozen != nil {
		frozen.struck.Store(true)
		<-frozen.thaw
		// It was already on its way, so the deadline that has passed cannot stop it.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), g.timeout)
		defer cancel()
	}
	switch {
	case g.dead.Load():
		return slices.Repeat([]error{errInjected}, len(messages))
	case g.sends.Splitting.Load():
		outcomes = g.split(ctx, messages)
	default:
		outcomes = g.Transport.PublishBatch(ctx, messages)
	}
	acknowledged := 0
	for _, outcome := range outcomes {
		if outcome == nil {
			acknowledged++
		}
	}
	if now := time.Now(); acknowledged > 0 {
		g.sends.LastAcknowledged.Store(&now)
	}
	if g.sends.Acknowledged.Add(int64(acknowledged)); acknowledged < len(messages) {
		g.sends.LastFailed.Store(number)
		g.sends.Failed.Add(1)
	}
	return outcomes
}

// split keeps the transport's contract: nothing of a key is stored after one that was not.
func (g *gate) split(ctx context.Context, messages []transports.Message) []error {
	outcomes, seed := make([]error, len(messages)), maphash.MakeSeed()
	var sent []transports.Message
	var positions []int
	blocked := map[[2]string]bool{}
	for i, m := range messages {
		key := [2]string{m.Topic, m.Key}
		switch die := maphash.Comparable(seed, i) % 6; {
		case blocked[key] || die == 0:
			blocked[key], outcomes[i] = true, errInjected
			continue
		case die == 1:
			blocked[key], outcomes[i] = true, errInjected
		}
		sent, positions = append(sent, m), append(positions, i)
	}
	if len(sent) > 0 {
		for i, outcome := range g.Transport.PublishBatch(ctx, sent) {
			if outcome != nil {
				outcomes[positions[i]] = outcome
			}
		}
	}
	if len(blocked) > 0 && slices.Contains(outcomes, nil) {
		g.sends.Split.Add(1)
	}
	return outcomes
}
