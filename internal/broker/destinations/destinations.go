// Package destinations tells from a URL which kind of destination it names.
package destinations

import (
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/broker/bullqueue"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/urls"
)

// Kind is a product's name, as reports show it.
type Kind string

// The built-in kinds.
const (
	Kafka    Kind = "Kafka"
	RabbitMQ Kind = "RabbitMQ"
	Redis    Kind = "Redis"
	Valkey   Kind = "Valkey"
	SQS      Kind = "SQS"
	BullMQ   Kind = "BullMQ"
	Webhook  Kind = "Webhook"
)

// Of returns "" for a URL whose scheme is unknown.
func Of(url string) Kind {
	switch scheme := urls.Scheme(url); {
	case scheme == "kafka" || scheme == "kafkas":
		return Kafka
	case scheme == "amqp" || scheme == "amqps":
		return RabbitMQ
	case scheme == "http" || scheme == "https":
		return Webhook
	case scheme == "sqs":
		return SQS
	case slices.Contains(bullqueue.Schemes, scheme):
		return BullMQ
	case !redisconn.IsURL(url):
		return ""
	case strings.HasPrefix(scheme, "valkey"):
		return Valkey
	}
	return Redis
}

// CheckScheme returns an error that lists the schemes, unless the URL has one of them.
func CheckScheme(url string) error {
	others := []string{"sqs", "http", "https"}
	return urls.CheckScheme(url,
		slices.Concat([]string{"kafka", "kafkas", "amqp", "amqps"}, redisconn.Schemes, bullqueue.Schemes, others)...)
}
