// Package delivery holds what the subscribers of all brokers share. A subscriber's Subscribe method nests its parts:
//
//	delivery.NameConsumer(ctx, config.Consumer)
//	dispatcher := delivery.NewDispatcher(ctx, config.Concurrency)
//	return subscriptions.Dispatch(ctx, dispatcher, func(ctx context.Context) {
//		delivery.KeepRunning(ctx, logger, func(markHealthy func()) error {
//			// Connect, and call markHealthy.
//			feed := dispatcher.NewFeed(ctx)
//			defer feed.Close()
//			for feed.Add(nextMessage(), func() { /* The broker may forget this message. */ }) {
//			}
//			// Return the error that ends the connection.
//		})
//	})
//
// [Subscriptions] owns the goroutine and the channel, and ends both on Close. [KeepRunning] starts a new session, which
// is one connection's worth of reading, whenever the last one ends. The [Dispatcher] offers each message until a
// handler acknowledges it, and keeps each key's order.
package delivery

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// SetupTimeout is how long a broker may take over starting a subscription.
const SetupTimeout = 15 * time.Second

// Subscriptions tracks a subscriber's running subscriptions, so that Close can end them all. It is safe for concurrent
// use.
type Subscriptions struct {
	// mu keeps Start from adding a subscription once Close has begun to wait.
	mu sync.Mutex
	// open is a context that ends on Close.
	open    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

// NewSubscriptions returns an empty set.
func NewSubscriptions() *Subscriptions {
	s := &Subscriptions{}
	s.open, s.end = context.WithCancel(context.Background())
	return s
}

// Start calls run in a new goroutine, and returns the channel that run sends to. The context that run gets ends with
// ctx or on Close, and the channel is closed when run returns. After Close, Start returns an error and does not call
// run.
func (s *Subscriptions) Start(
	ctx context.Context, run func(context.Context, chan<- *message.Message),
) (<-chan *message.Message, error) {
	return s.start(ctx, make(chan *message.Message), run)
}

// Dispatch is [Subscriptions.Start] for a subscription whose messages go through a dispatcher. read feeds that
// until its context ends.
func (s *Subscriptions) Dispatch(
	ctx context.Context, dispatcher *Dispatcher, read func(context.Context),
) (<-chan *message.Message, error) {
	return s.start(ctx, dispatcher.out, func(ctx context.Context, _ chan<- *message.Message) {
		var dispatching sync.WaitGroup
		defer dispatching.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		if dispatcher.queue != nil {
			dispatching.Go(func() { dispatcher.queue.Run(ctx) })
		}
		read(ctx)
	})
}

func (s *Subscriptions) start(
	ctx context.Context, out chan *message.Message, run func(context.Context, chan<- *message.Message),
) (<-chan *message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, errors.New("the subscriber is closed")
	}
	s.running.Go(func() {
		defer close(out)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopWatching := context.AfterFunc(s.open, cancel)
		defer stopWatching()
		run(ctx, out)
	})
	return out, nil
}

// Close ends the subscriptions and waits for them. It is safe to repeat.
func (s *Subscriptions) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.running.Wait()
}
