package rabbitmq

import (
	"cmp"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// maxShortString is AMQP's limit, in bytes, on names and on most of a message's properties.
const maxShortString = 255

const longNameCure = "shorten the topic prefix, or rename the topic in a route"

// marshal prepares a message for publishing. It also refuses a message that breaks AMQP's limits, because sending one
// would close the whole connection. The error wraps [transports.ErrTopicRefused] or [transports.ErrRejected], so
// PublishBatch can return it for the message as it is.
func (p *Publisher) marshal(m transports.Message, frameSize int) (*outgoing, error) {
	out := &outgoing{
		topic:      m.Topic,
		exchange:   p.config.Exchange.GenerateName(m.Topic),
		routingKey: p.config.Publish.GenerateRoutingKey(m.Topic),
	}
	if p.routing != nil {
		var err error
		if out.routingKey, err = p.routing.keyOf(m); err != nil {
			return nil, err
		}
	}
	if max(len(out.exchange), len(out.routingKey)) > maxShortString {
		return nil, fmt.Errorf("%w: its name is over %d bytes; %s", transports.ErrTopicRefused, maxShortString, longNameCure)
	}
	publishing, err := p.config.Marshaler.Marshal(m.Message)
	if err == nil {
		addProperties(&publishing, m)
		err = checkFits(publishing, frameSize)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", transports.ErrRejected, err)
	}
	out.publishing = publishing
	return out, nil
}

// addProperties copies the event's id, type, content type and time into the AMQP properties for them, except where the
// marshaler has set those.
func addProperties(publishing *amqp.Publishing, m transports.Message) {
	headers := m.Message.Metadata
	publishing.MessageId = cmp.Or(publishing.MessageId, m.Message.UUID)
	publishing.Type = cmp.Or(publishing.Type, headers[outbox.HeaderEventType])
	publishing.ContentType = cmp.Or(publishing.ContentType, headers[outbox.HeaderContentType])
	occurredAt, err := time.Parse(time.RFC3339Nano, headers[outbox.HeaderOccurredAt])
	if err == nil && publishing.Timestamp.IsZero() {
		publishing.Timestamp = occurredAt
	}
}

// checkFits returns an error if a message's properties or headers cannot be encoded in AMQP. Unlike the body, they must
// all fit in a single frame. A frameSize of 0 means that frames have no limit.
func checkFits(publishing amqp.Publishing, frameSize int) error {
	if max(len(publishing.MessageId), len(publishing.Type), len(publishing.ContentType)) > maxShortString {
		return fmt.Errorf("the id, type and content type may have %d bytes each", maxShortString)
	}
	const propertiesBytes, headerOverhead = 1024, 6
	size := propertiesBytes
	for name, value := range publishing.Headers {
		if len(name) > maxShortString {
			return fmt.Errorf("a header's name has %d bytes; the limit is %d", len(name), maxShortString)
		}
		text, _ := value.(string)
		size += headerOverhead + len(name) + len(text)
	}
	if frameSize > 0 && size > frameSize {
		return fmt.Errorf("the headers take about %d bytes; RabbitMQ's frame_max allows %d", size, frameSize)
	}
	return publishing.Headers.Validate()
}
