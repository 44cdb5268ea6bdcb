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
	// AMQPUnderscore starts the names on RabbitMQ with "cloudEvents_" instead of "cloudEvents:".
	// The AMQP binding allows either, but not both in one message. It prefers the underscore,
	// which JMS clients need; a reader written for version 1.0.2 of it knows only the colon.
	AMQPUnderscore bool
}

// Wrap returns a transport that adds the attributes specversion, id, source, type, time,
// subject and partitionkey (both the aggregate id), and sequence. Their names start with
// "cloudEvents:" on RabbitMQ and "ce_" elsewhere, so wrap each broker and not a router. An
// event's own header of such a name wins.
//
// Source is a URI reference that names the service, such as "/shop/orders".
func Wrap(transport transports.Transport, source string) (transports.Transport, error) {
	return WrapWith(transport, Config{Source: source})
}

// WrapWith is [Wrap] with all its settings.
func WrapWith(transport transports.Transport, config Config) (transports.Transport, error) {
	source := config.Source
	if transport == nil {
		return nil, errors.New("outbox: the transport is nil")
	}
	const maxSourceBytes = 1024
	parsed, err := url.Parse(source)
	if err != nil || source == "" || len(source) > maxSourceBytes || parsed.User != nil ||
		strings.ContainsFunc(source, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII }) {
		return nil, fmt.Errorf("outbox: the CloudEvents source must be a URI reference such as /shop/orders, of up to %d ASCII characters with no spaces or user", maxSourceBytes)
	}
	w := wrapper{Transport: transport, source: source, prefix: "ce_"}
	if transport.Traits().System == "rabbitmq" {
		w.prefix = "cloudEvents:"
		if config.AMQPUnderscore {
			w.prefix = "cloudEvents_"
		}
	}
	return w, nil
}

type wrapper struct {
	transports.Transport
	source, prefix string
}

func (w wrapper) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	marked := make([]transports.Message, len(messages))
	for i, m := range messages {
		msg := m.Message.Copy()
		msg.SetContext(m.Message.Context())
		headers := msg.Metadata
		for _, attribute := range [...][2]string{
			{"specversion", "1.0"},
			{"id", msg.UUID},
			{"source", w.source},
			{"type", headers[outbox.HeaderEventType]},
			{"time", headers[outbox.HeaderOccurredAt]},
			{"subject", m.Key},
			{"partitionkey", m.Key},
			{"sequence", padded(headers[outbox.HeaderSequence])},
		} {
			if name := w.prefix + attribute[0]; headers[name] == "" && attribute[1] != "" {
				headers[name] = attribute[1]
			}
		}
		marked[i] = transports.Message{Topic: m.Topic, Key: m.Key, Message: msg}
	}
	return w.Transport.PublishBatch(ctx, marked)
}

// padded lets sequences be compared as text, as the extension of that name asks.
func padded(sequence string) string {
	if sequence == "" {
		return ""
	}
	return fmt.Sprintf("%019s", sequence)
}

// Diagnose passes package doctor's call on.
func (w wrapper) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	return transports.Diagnose(ctx, w.Transport, topics)
}
