// Package cloudevents makes each message a CloudEvent 1.0 in binary mode, by adding
// headers. The body and the outbox's own headers stay as they are.
package cloudevents

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/transports"
)

// Config holds the settings of [WrapWith].
type Config struct {
	// Source is a URI reference that names the service, such as "/shop/orders".
	Source string
	// AMQPUnderscore starts the headers' names on RabbitMQ with "cloudEvents_" instead of "cloudEvents:". The
	// CloudEvents binding for AMQP allows either, but not both in one message. The binding prefers the underscore,
	// which JMS clients need, but a reader that was written for its version 1.0.2 knows only the colon.
	AMQPUnderscore bool
}

// Wrap returns a transport that adds these CloudEvents attributes as headers: specversion, id, source, type, time,
// sequence, and subject and partitionkey, which are both the aggregate id. If an event has its own header of such a
// name, that header is kept.
//
// The headers' names start with "cloudEvents:" on RabbitMQ, "ce-" on a webhook and "ce_" elsewhere. Since the names
// depend on the broker, wrap each broker's transport, and not a routing.Router that sends to several brokers.
//
// Source is a URI reference that names the service, such as "/shop/orders".
func Wrap(transport transports.Transport, source string) (transports.Transport, error) {
	return WrapWith(transport, Config{Source: source})
}

// WrapWith is [Wrap] with all its settings.
func WrapWith(transport transports.Transport, config Config) (transports.Transport, error) {
	if transport == nil {
		return nil, errors.New("outbox: the transport is nil")
	}
	if err := checkSource(config.Source); err != nil {
		return nil, err
	}
	w := wrapper{Transport: transport, source: config.Source, prefix: "ce_"}
	switch transport.Traits().System {
	case "webhook":
		w.prefix = "ce-"
	case "rabbitmq":
		w.prefix = "cloudEvents:"
		if config.AMQPUnderscore {
			w.prefix = "cloudEvents_"
		}
	}
	return w, nil
}

// checkSource returns an error unless source is a URI reference that is fit for a header. A user name is refused, and
// the error does not quote the source, because it could be a URL with a password.
func checkSource(source string) error {
	const maxSourceBytes = 1024
	parsed, err := url.Parse(source)
	isIllegal := func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII }
	fitsHeader := source != "" && len(source) <= maxSourceBytes && !strings.ContainsFunc(source, isIllegal)
	if err != nil || parsed.User != nil || !fitsHeader {
		return fmt.Errorf("outbox: the CloudEvents source must be a URI reference such as /shop/orders, "+
			"of up to %d ASCII characters with no spaces or user", maxSourceBytes)
	}
	return nil
}

type wrapper struct {
	transports.Transport
	source, prefix string
}

// PublishBatch publishes copies of the messages with the attributes added, since a transport must not change its input.
func (w wrapper) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	copies := make([]transports.Message, len(messages))
	for i, m := range messages {
		copies[i] = w.withAttributes(m)
	}
	return w.Transport.PublishBatch(ctx, copies)
}

// Lag implements [transports.LagReader], if the wrapped transport does.
func (w wrapper) Lag(ctx context.Context, consumer, topic string) (int64, error) {
	return transports.Lag(ctx, w.Transport, consumer, topic)
}

func (w wrapper) withAttributes(m transports.Message) transports.Message {
	msg := m.Message.Copy()
	msg.SetContext(m.Message.Context())
	headers := msg.Metadata
	for _, attribute := range [...]struct{ name, value string }{
		{"specversion", "1.0"},
		{"id", msg.UUID},
		{"source", w.source},
		{"type", headers[outbox.HeaderEventType]},
		{"time", headers[outbox.HeaderOccurredAt]},
		{"subject", m.Key},
		{"partitionkey", m.Key},
		{"sequence", zeroPadded(headers[outbox.HeaderSequence])},
	} {
		if header := w.prefix + attribute.name; headers[header] == "" && attribute.value != "" {
			headers[header] = attribute.value
		}
	}
	m.Message = msg
	return m
}

// zeroPadded pads a sequence number to the 19 digits of the largest int64, because the CloudEvents sequence extension
// compares values as text.
func zeroPadded(sequence string) string {
	if sequence == "" {
		return ""
	}
	return fmt.Sprintf("%019s", sequence)
}

// Diagnose implements [transports.Diagnoser], with the findings of the wrapped transport.
func (w wrapper) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	return transports.Diagnose(ctx, w.Transport, topics)
}
