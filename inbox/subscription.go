package inbox

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// subscription is an inbox's reading of one topic: the broker's messages, the parked ones, and the upkeep beside them.
type subscription struct {
	*consumer
	topic       string
	live        <-chan *message.Message
	unsubscribe context.CancelFunc
	terms       delivery.Terms
	// lagReader is nil if the subscriber cannot tell its lag.
	lagReader transports.LagReader
	// stored is the subscription's row in the database, which has its reports and marks.
	stored   driver.Subscription
	activity *activity
	marks    *marks
	// redeliveries counts the redelivered messages that have arrived.
	redeliveries atomic.Int64
}

// subscribe subscribes at the broker, for handlers that take up to batchSize messages. The caller then
// calls run, or else unsubscribe.
func (c *consumer) subscribe(ctx context.Context, broker message.Subscriber, topic string, batchSize int) (*subscription, error) {
	if topic == "" || retry.Sanitize(topic) != topic {
		return nil, fmt.Errorf("outbox: the topic %q must be 1 to 1024 bytes of UTF-8 without NUL", topic)
	}
	if err := c.store.CheckSchema(ctx); err != nil {
		return nil, err
	}
	c.pool.Advise(ctx, c.config.Logger)
	s := &subscription{
		consumer: c, topic: topic, terms: delivery.Terms{PassThrough: batchSize > 1},
		stored: c.tables.Subscription(topic), activity: newActivity(max(c.slowHandler, c.config.HandlerTimeout)),
	}
	s.lagReader, _ = broker.(transports.LagReader)
	ctx, s.unsubscribe = context.WithCancel(ctx)
	var err error
	if s.live, err = broker.Subscribe(delivery.WithTerms(ctx, &s.terms), topic); err != nil {
		s.unsubscribe()
		return nil, err
	}
	if name := s.terms.Consumer; name != "" && name != c.config.Consumer {
		c.config.Logger.WarnContext(ctx, "outbox: the subscriber's Consumer is not the inbox's, "+
			"so commands that ask the broker get a wrong lag", "subscriber", name, "cure", "give both the same name")
	}
	s.marks = newMarks(s.stored, s.concurrency()*batchSize, c.upkeepLog)
	if c.connections != nil && cap(c.connections) < s.concurrency() {
		c.config.Logger.WarnContext(ctx, "outbox: the connection pool is too small for the subscriber's concurrency",
			"topic", topic, "handlers_at_once", cap(c.connections), "connections_needed", s.concurrency()+spareConnections)
	}
	return s, nil
}

// concurrency is how many of the subscription's handlers may run at once, as far as the inbox knows.
func (s *subscription) concurrency() int { return max(cap(s.terms.Slots), 1) }

// run works until ctx ends or the subscriber is closed. It gives each of the broker's messages to onLive, in their order,
// which must see to its ack. It gives each parked message that is due to onParked, which reports whether that was dealt with.
func (s *subscription) run(ctx context.Context, onLive func(context.Context, *message.Message), onParked func(*arrival) bool) {
	defer s.leave(ctx)
	defer s.unsubscribe()
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.heartbeat(ctx) // Other processes respect a subscription's marks only once it is known to be alive.
	background.Go(func() { s.reportRegularly(ctx) })
	background.Go(func() { s.readLagRegularly(ctx) })
	background.Go(func() { s.offerParked(ctx, onParked) })
	background.Go(func() { s.pruneRegularly(ctx) })
	for {
		var msg *message.Message
		select {
		case msg = <-s.live:
		case <-ctx.Done():
		}
		if msg == nil {
			return
		}
		s.activity.noteArrival(msg.Metadata)
		if delivery.IsRedelivery(msg.Context()) {
			// Only a broker that drops what it redelivers too often, as RabbitMQ does, marks a message so.
			// This is not done in the background, since a key's messages must be parked in the order of arrival.
			s.parkRedelivery(ctx, msg)
		} else {
			onLive(ctx, msg)
		}
	}
}

func (s *subscription) pruneRegularly(ctx context.Context) {
	for retry.Sleep(ctx, min(s.config.Retention/4, time.Minute)) {
		if _, err := s.tables.Prune(ctx, s.config.Retention); err == nil {
			s.pruneLog.Recovered()
		} else if ctx.Err() == nil {
			s.pruneLog.Failed(err)
		}
	}
}
