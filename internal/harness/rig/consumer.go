package rig

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/support/retry"
)

// Consumer reads all the topics of a test run (a [Rig]), and records each delivery in that run's [Journal].
type Consumer struct {
	rig *Rig
	// toBroker and toDatabase hold the consumer's connections. Only a consumer with an inbox has any to the database.
	toBroker, toDatabase *proxy.Client
	stop                 context.CancelFunc
	reading              sync.WaitGroup
	// interceptor, while it is set, gets the next message that is not a duplicate. See [Consumer.Intercept].
	interceptor atomic.Pointer[chan *message.Message]
}

// StartConsumer starts a consumer, which [Rig.Close] stops if nothing else has. It subscribes again after any failure.
func (r *Rig) StartConsumer() *Consumer {
	c := r.newConsumer()
	c.start(c.read)
	return c
}

func (r *Rig) newConsumer() *Consumer {
	return &Consumer{rig: r, toBroker: r.ToBroker.NewClient(), toDatabase: r.ToDatabase.NewClient()}
}

// start calls read for each topic, and again whenever that returns, until the consumer is stopped.
func (c *Consumer) start(read func(ctx context.Context, dial target.Dial, topic string) error) {
	r := c.rig
	ctx, stop := context.WithCancel(r.lifetime)
	c.stop = stop
	for _, topic := range r.TopicNames {
		c.reading.Go(func() {
			for pause := time.Duration(0); retry.Sleep(ctx, pause); pause = 100 * time.Millisecond {
				if err := read(ctx, r.dialer(c.toBroker), topic); ctx.Err() == nil {
					r.logger.WarnContext(ctx, "subscribing again", "cause", err)
				}
			}
		})
	}
	r.running.Go(c.reading.Wait)
}

// read handles one subscription's messages, until that fails or ctx ends.
func (c *Consumer) read(ctx context.Context, dial target.Dial, topic string) error {
	subscriber, err := c.rig.Broker.OpenSubscriber(dial, topic)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	for {
		select {
		case msg, open := <-messages:
			if !open {
				return errors.New("the subscription ended")
			}
			c.handle(topic, msg)
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *Consumer) handle(topic string, msg *message.Message) {
	if msg.Metadata[markerHeader] != "" {
		c.rig.unreadMarkers.Delete(msg.UUID)
		msg.Ack()
		return
	}
	if interceptor := c.interceptor.Load(); interceptor != nil {
		id, _ := uuid.Parse(msg.UUID) // A malformed id is reported later, when the journal is judged.
		if !c.rig.Journal.IsSettled(id) && c.interceptor.CompareAndSwap(interceptor, nil) {
			*interceptor <- msg
			return
		}
	}
	c.rig.Journal.add(c.rig.Journal.deliveryOf(topic, msg))
	msg.Ack()
}

// Intercept returns the next message that is not a duplicate, without recording or acknowledging it.
// To the broker, the message's handler has not finished. It is not for a consumer with an inbox.
func (c *Consumer) Intercept(ctx context.Context) (*message.Message, error) {
	interceptor := make(chan *message.Message, 1)
	c.interceptor.Store(&interceptor)
	err := c.rig.Await(ctx, "the consumer to have a message in hand", func() bool { return len(interceptor) > 0 })
	if err != nil {
		c.interceptor.Store(nil)
		return nil, err
	}
	return <-interceptor, nil
}

// Stop ends the consumer cleanly.
func (c *Consumer) Stop() error {
	c.stop()
	return c.rig.awaitEnd(c.reading.Wait, "a subscriber")
}

// Kill ends the consumer at once, as SIGKILL would: it tells the broker nothing.
func (c *Consumer) Kill() {
	c.toBroker.Sever()
	c.toDatabase.Sever()
	c.stop()
}
