package rig

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/support/retry"
)

// A consumer with an inbox is judged by what it commits, and not by what it receives. Its handler writes each message's
// record to the sandbox's effects table, and the rig keeps moving the committed rows from there into the journal. So if
// a handler gets event A, fails, gets A again, commits, and is killed before its ack, the journal shows A once, however
// often the broker sends it after that. A second effect of A would be a duplicate, which no fault excuses.

// InboxSettings are those of a consumer that runs through an inbox.
type InboxSettings struct {
	Concurrency int
	// BatchSize is 1 for a handler that takes one message at a time.
	BatchSize int
}

// MostHandlers is how many handlers of one consumer can run at once, whatever its concurrency. That is
// what its pool allows, which is small so that scenarios fit in a server's default limit on connections.
const MostHandlers = 9

// StartInboxConsumer is [Rig.StartConsumer] for a consumer whose effects go into the journal. It needs
// Broker.OpenConcurrentSubscriber. A run must not have consumers of both kinds.
func (r *Rig) StartInboxConsumer(settings InboxSettings) (*Consumer, error) {
	c := r.newConsumer()
	pool, err := r.Sandbox.NewPool(MostHandlers+1, r.dialer(c.toDatabase)) // An inbox leaves one connection free.
	if err != nil {
		return nil, err
	}
	in, err := pool.NewInbox(inbox.Config{
		Consumer: "trial", Logger: r.logger, PollInterval: 100 * time.Millisecond,
		// A handler that a scenario keeps failing is retried soon, and never makes a dead letter.
		MaxAttempts: 1_000_000, RetryBackoff: 50 * time.Millisecond, MaxRetryBackoff: 500 * time.Millisecond,
	})
	if err != nil {
		pool.Close()
		return nil, err
	}
	if !r.hasEffects.Swap(true) {
		r.running.Go(r.collectEffects)
	}
	c.start(func(ctx context.Context, dial target.Dial, topic string) error {
		subscriber, err := r.Broker.OpenConcurrentSubscriber(dial, topic, settings.Concurrency)
		if err != nil {
			return err
		}
		defer subscriber.Close()
		return in.Consume(ctx, subscriber, topic, settings.BatchSize, r.effectWriter(topic))
	})
	r.running.Go(func() {
		c.reading.Wait()
		pool.Close()
	})
	return c, nil
}

// markerEffect is the kind of a closing marker's effect, which stays out of the journal.
const markerEffect history.Kind = "marker"

// effectWriter returns the handler for a topic. It runs the hooks last, so that one which fails has effects to undo.
func (r *Rig) effectWriter(topic string) sandbox.Handler {
	return func(ctx context.Context, messages []*message.Message, write func([][]byte) error) (err error) {
		effects := make([][]byte, len(messages))
		for i, msg := range messages {
			record := r.Journal.deliveryOf(topic, msg)
			if msg.Metadata[markerHeader] != "" {
				record.Kind = markerEffect
			}
			if effects[i], err = json.Marshal(record); err != nil {
				return err
			}
		}
		if err := write(effects); err != nil {
			return err
		}
		return r.Hooks.run(ctx, messages)
	}
}

// collectEffects moves committed effects into the journal until the rig is closed.
func (r *Rig) collectEffects() {
	var seen []sandbox.Effect
	for retry.Sleep(r.lifetime, 50*time.Millisecond) {
		ctx, cancel := context.WithTimeout(r.lifetime, r.Patience)
		effects, err := r.Sandbox.NextEffects(ctx, seen)
		cancel()
		if err != nil {
			r.logger.WarnContext(ctx, "reading the effects failed", "cause", err)
			continue
		}
		for _, effect := range effects {
			record := history.Record{Kind: history.Delivered}
			_ = json.Unmarshal(effect.Data, &record) // The checker reports an effect that cannot be read as a phantom.
			if record.Kind == markerEffect {
				r.unreadMarkers.Delete(record.ID.String())
			} else {
				r.Journal.add(record)
			}
		}
		seen = effects
	}
}

// Hook runs in a handler that has written its effects and has yet to commit. It gets those of the
// handler's messages that have its event type. It may block until ctx ends, and its error is the handler's.
type Hook func(ctx context.Context, messages []*message.Message) error

// Hooks let a scenario make the handlers of some events slow, or fail. It is safe for concurrent use.
type Hooks struct{ byEventType sync.Map }

// Set gives the events of a type a hook, in the place of any that they have.
func (h *Hooks) Set(eventType string, hook Hook) { h.byEventType.Store(eventType, hook) }

// Remove undoes Set. Calls of the hook that are under way carry on.
func (h *Hooks) Remove(eventType string) { h.byEventType.Delete(eventType) }

func (h *Hooks) run(ctx context.Context, messages []*message.Message) error {
	for eventType, hook := range h.byEventType.Range {
		var matching []*message.Message
		for _, msg := range messages {
			if msg.Metadata[outbox.HeaderEventType] == eventType {
				matching = append(matching, msg)
			}
		}
		if len(matching) == 0 {
			continue
		}
		if err := hook.(Hook)(ctx, matching); err != nil {
			return err
		}
	}
	return nil
}
