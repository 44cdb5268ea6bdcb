// Package natsexample shows how to plug another broker into the outbox, with NATS JetStream as the example. It uses
// only the outbox's public packages, and its test runs the conformance suite.
//
// Each topic is a stream with a single subject. Both have the topic's name.
package natsexample

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/outbox/outbox/transports"
)

// uuidHeader carries the message's UUID, which is the event's id.
const uuidHeader = "_watermill_message_uuid"

// Client is a [transports.Transport], and a Watermill subscriber.
type Client struct {
	conn    *nats.Conn
	streams jetstream.JetStream
}

// Connect returns a client, even if the server is down. The client keeps trying to connect until it is closed.
func Connect(url string, options ...nats.Option) (*Client, error) {
	conn, err := nats.Connect(url, append([]nats.Option{
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(200 * time.Millisecond),
		// Without a buffer, a message that cannot be sent now fails, and waits in the outbox instead of in memory.
		nats.ReconnectBufSize(-1),
	}, options...)...)
	if err != nil {
		return nil, err
	}
	// The time-out frees the client's record of a message whose answer was lost.
	streams, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(time.Minute))
	return &Client{conn: conn, streams: streams}, err
}

// Traits implements [transports.Transport]. It leaves Traits.KeepsOrder false, since JetStream can fail one message and store the
// next. To keep the order, the forwarder, which relays the outbox's events, then puts only one message of a key in each batch.
func (*Client) Traits() transports.Traits { return transports.Traits{System: "nats"} }

// PublishBatch implements [transports.Transport]. It sends all the messages, and then waits for their acknowledgements.
func (c *Client) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	outcomes := make([]error, len(messages))
	answers := make([]jetstream.PubAckFuture, len(messages))
	for i, m := range messages {
		msg := &nats.Msg{Subject: m.Topic, Data: m.Message.Payload, Header: nats.Header{uuidHeader: {m.Message.UUID}}}
		for name, value := range m.Message.Metadata {
			msg.Header.Set(name, value)
		}
		if err := ctx.Err(); err != nil {
			outcomes[i] = err
			continue
		}
		// Retrying is left to the forwarder.
		answers[i], outcomes[i] = c.streams.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0))
	}
	for i, answer := range answers {
		if outcomes[i] == nil {
			select {
			case <-answer.Ok():
			case outcomes[i] = <-answer.Err():
			case <-ctx.Done():
				outcomes[i] = ctx.Err()
			}
		}
		outcomes[i] = classify(outcomes[i])
	}
	return outcomes
}

// classify wraps an error in the sentinel that tells the forwarder what is at fault: the message
// (ErrRejected), its topic (ErrTopicRefused) or the broker (ErrUnavailable). An unknown failure is
// put down to the broker, which is always safe, since the message is then retried and never given up.
func classify(err error) error {
	const messageTooLarge = 10054 // JetStream's code for a message over the stream's limit.
	refusal, fromServer := errors.AsType[*jetstream.APIError](err)
	isOverStreamLimit := fromServer && refusal.ErrorCode == messageTooLarge
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrMaxPayload), errors.Is(err, nats.ErrBadHeaderMsg), isOverStreamLimit:
		return fmt.Errorf("%w: %w", transports.ErrRejected, err)
	case errors.Is(err, jetstream.ErrNoStreamResponse), fromServer:
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}

// Ping implements [transports.Transport]. It succeeds if JetStream answers.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.streams.AccountInfo(ctx)
	return err
}

// Close closes the connection, which ends any subscription.
func (c *Client) Close() error {
	c.conn.Close()
	return nil
}
