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

// Consumer reads all of a rig's topics into its journal.
type Consumer struct {
	rig     *Rig
	line    *proxy.Client
	stop    context.CancelFunc
	reading sync.WaitGroup
	// snare, if set, gets the next new message, which is then neither recorded nor answered.
	snare atomic.Pointer[chan *message.Message]
}

// StartConsumer starts a consumer, which Close stops if nothing else has.
func (r *Rig) StartConsumer() *Consumer {
	ctx, stop := context.WithCancel(r.life)
	c := &Consumer{rig: r, line: r.ToBroker.NewClient(), stop: stop}
	dial := r.dialer(c.line)
	for _, topic := range r.TopicNames {
		c.reading.Go(func() {
			for pause := time.Duration(0); retry.Sleep(ctx, pause); pause = 100 * time.Millisecond {
				if err := c.read(ctx, dial, topic); ctx.Err() == nil {
					r.logger.WarnContext(ctx, "subscribing again", "cause", err)
				}
			}
		})
	}
	r.running.Go(c.reading.Wait)
	return c
}

func (c *Consumer) read(ctx context.Context, dial target.Dial, topic string) error {
	subscriber, err := c.rig.Broker.OpenSubscriber(dial, topic)
	if err != nil {
		return err
	}
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(ctx, topic)
	for err == nil {
		select {
		case msg, open := <-messages:
			if !open {
				return errors.New("the subscription ended")
			}
			c.take(topic, msg)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (c *Consumer) take(topic string, msg *message.Message) {
	if msg.Metadata[markerHeader] != "" {
		c.rig.markers.Delete(msg.UUID)
		msg.Ack()
		return
	}
	if snare := c.snare.Load(); snare != nil {
		if id, _ := uuid.Parse(msg.UUID); !c.rig.Journal.IsSettled(id) && c.snare.CompareAndSwap(snare, nil) {
			*snare <- msg
			return
		}
	}
	c.rig.Journal.delivered(topic, msg)
	msg.Ack()
}

// Snare returns the next new message, as one whose handler has not finished.
func (c *Consumer) Snare(ctx context.Context) (*message.Message, error) {
	snare := make(chan *message.Message, 1)
	c.snare.Store(&snare)
	if err := c.rig.Await(ctx, "the consumer to have a message in hand", func() bool { return len(snare) > 0 }); err != nil {
		c.snare.Store(nil)
		return nil, err
	}
	return <-snare, nil
}

// Stop ends the consumer cleanly.
func (c *Consumer) Stop() error {
	c.stop()
	return c.rig.awaitEnd(c.reading.Wait, "a subscriber")
}

// Kill ends the consumer at once, with no last word to the broker.
func (c *Consumer) Kill() {
	c.line.Sever()
	c.stop()
}
