package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/transports"
)

// minReadAhead is the least limit on the messages that a subscription with concurrency holds. It fills an inbox's batches.
const minReadAhead = 200

// Subscriber is a [transports.Subscriber] for SQS. Any number of processes share a queue, and SQS gives a key's messages
// to one of them at a time. A message stays invisible to the others for as long as it is in hand, up to SQS's 12 hours.
type Subscriber struct {
	queues        *queues
	config        Config
	consumer      string
	concurrency   int
	logger        *slog.Logger
	subscriptions *delivery.Subscriptions
}

// OpenSubscriber returns a subscriber for a URL that [Open] takes. It does not connect.
func OpenSubscriber(url string, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	client, config, err := openClient(url)
	if err != nil {
		return nil, err
	}
	return NewSubscriber(client, config, subscriber)
}

// NewSubscriber returns a subscriber on the caller's client. It does not connect.
func NewSubscriber(client *awssqs.Client, config Config, subscriber transports.SubscriberConfig) (*Subscriber, error) {
	config, err := config.resolve(client)
	err = cmp.Or(err, settings.Consumer(subscriber.Consumer),
		settings.Within("Concurrency", subscriber.Concurrency, 0, transports.MaxConcurrency))
	if err != nil {
		return nil, err
	}
	return &Subscriber{
		queues: &queues{client: awssqs.New(client.Options(), withPlainErrors), isStandard: config.Standard},
		config: config, consumer: subscriber.Consumer, concurrency: subscriber.Concurrency,
		logger: cmp.Or(subscriber.Logger, slog.Default()), subscriptions: delivery.NewSubscriptions(),
	}, nil
}

// Subscribe implements Watermill's subscriber. It first does what [Subscriber.SubscribeInitialize] does.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	url, err := s.setUp(ctx, topic)
	if err != nil {
		return nil, err
	}
	delivery.NameConsumer(ctx, s.consumer)
	dispatcher := delivery.NewDispatcher(ctx, s.concurrency)
	// A message that one process holds is out of the others' reach, so little is read ahead. A slow key holds at most one
	// call's messages, since SQS gives out no more of a group until those are deleted.
	limit := maxEntries
	if dispatcher.ReadsAhead() {
		limit = max(minReadAhead, maxEntries*(s.concurrency+1))
	}
	return s.subscriptions.Dispatch(ctx, dispatcher, func(ctx context.Context) {
		delivery.KeepRunning(ctx, s.logger.With("topic", topic), func(markHealthy func()) error {
			return newSession(s.queues.client, url, s.config.VisibilityTimeout, limit).run(ctx, dispatcher, markHealthy)
		})
	})
}

// SubscribeInitialize creates the topic's queue if it is missing, and tags it with the consumer's name. It fails if the
// tag has another name, since two consumers would each get only a part of the events.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	_, err := s.setUp(context.Background(), topic)
	return err
}

// Tail returns an error that wraps [errors.ErrUnsupported].
func (*Subscriber) Tail(context.Context, string, transports.TailOptions) (<-chan *message.Message, error) {
	return nil, fmt.Errorf("sqs: reading a queue hides its messages from the consumer; see `outbox events` for what was sent: %w",
		errors.ErrUnsupported)
}

// Lag implements [transports.LagReader]. A queue has one consumer, so the name is ignored.
func (s *Subscriber) Lag(ctx context.Context, _, topic string) (int64, error) {
	return s.queues.lag(ctx, topic)
}

// Close ends the subscriptions, and makes their unhandled messages visible again. It waits for a poll that is under
// way, which takes two seconds, and six at most if SQS does not answer. It is safe to repeat.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}
