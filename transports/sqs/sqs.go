// Package sqs publishes to and reads from Amazon SQS, through the AWS SDK. A topic is the FIFO queue "<topic>.fifo", and
// a key is a message group. It is tested on ElasticMQ, an emulator, and has not been tried on AWS itself.
//
// A queue has one consumer, since a message that has been handled is deleted. To give a topic a second consumer, mirror it.
package sqs

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/outbox/outbox/internal/broker/sqsconn"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/inorder"
)

const (
	defaultVisibilityTimeout = 30 * time.Second
	// The least visibility time-out leaves room for a long poll and an extension. The most leaves room for many
	// extensions, within the 12 hours for which SQS can hide a message.
	minVisibilityTimeout, maxVisibilityTimeout = 5 * time.Second, time.Hour
	// maxEntries is the most messages that one call sends, receives, deletes or extends.
	maxEntries = 10
	// maxCalls is how many such calls a batch makes at once.
	maxCalls = 16
)

// Config holds the settings that a URL's parameters give. The zero value is ready to use.
type Config struct {
	// Standard makes a topic the standard queue "<topic>", in place of a FIFO queue. Such a queue keeps no order.
	Standard bool
	// VisibilityTimeout is how long a subscriber hides a message from other processes, from 5 seconds to an hour. It is
	// renewed while the message is in hand, so it is the time that a crashed process's keys wait. The default is 30 s.
	VisibilityTimeout time.Duration
}

func (c Config) resolve(client *awssqs.Client) (Config, error) {
	c.VisibilityTimeout = cmp.Or(c.VisibilityTimeout, defaultVisibilityTimeout)
	switch {
	case client == nil:
		return c, errors.New("sqs: the client is nil")
	case c.VisibilityTimeout < minVisibilityTimeout || c.VisibilityTimeout > maxVisibilityTimeout:
		return c, fmt.Errorf("sqs: the visibility time-out is %s; use 5s to 1h", c.VisibilityTimeout)
	}
	c.VisibilityTimeout = c.VisibilityTimeout.Truncate(time.Second) // SQS counts in whole seconds.
	return c, nil
}

// Publisher is a [transports.Publisher] for SQS. It is safe for concurrent use.
type Publisher struct {
	queues   *queues
	isClosed atomic.Bool
}

// Open returns a publisher for a URL. It connects on first use.
//
//	sqs://REGION[?queue_type=standard][&visibility_timeout=30s]
//
// The credentials and the endpoint are the SDK's usual ones, as from a role, AWS_PROFILE or AWS_ENDPOINT_URL_SQS.
func Open(url string) (*Publisher, error) {
	client, config, err := openClient(url)
	if err != nil {
		return nil, err
	}
	return New(client, config)
}

func openClient(url string) (*awssqs.Client, Config, error) {
	parsed, err := sqsconn.ParseURL(url)
	if err != nil {
		return nil, Config{}, fmt.Errorf("sqs: %w", err)
	}
	client, err := parsed.NewClient(nil)
	if err != nil {
		return nil, Config{}, fmt.Errorf("sqs: %w", err)
	}
	return client, Config{Standard: parsed.Standard, VisibilityTimeout: parsed.VisibilityTimeout}, nil
}

// New returns a publisher on the caller's client. It makes each call once, since retrying is the forwarder's job.
func New(client *awssqs.Client, config Config) (*Publisher, error) {
	config, err := config.resolve(client)
	if err != nil {
		return nil, err
	}
	withoutRetries := func(options *awssqs.Options) { options.RetryMaxAttempts = 1 }
	client = awssqs.New(client.Options(), withPlainErrors, withoutRetries)
	return &Publisher{queues: &queues{client: client, isStandard: config.Standard}}, nil
}

// Traits implements [transports.Transport]. SQS can store a call's third message and refuse its second, so a batch must
// have one message of each key.
func (*Publisher) Traits() transports.Traits { return transports.Traits{System: "aws_sqs"} }

// Publish implements Watermill's publisher, and waits for every acknowledgement.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	return inorder.Publish(p, topic, messages)
}

// Close fails later calls. The SDK's client needs no closing. It is safe to repeat.
func (p *Publisher) Close() error {
	p.isClosed.Store(true)
	return nil
}
