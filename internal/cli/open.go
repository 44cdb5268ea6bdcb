package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	sqstarget "github.com/outbox/outbox/conformance/sqs"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/broker/destinations"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/cloudevents"
	"github.com/outbox/outbox/transports/sqs"
	"github.com/outbox/outbox/transports/webhook"
)

// This file opens a broker's URL. It adds what package brokers leaves out: SQS, and a webhook's settings.

// brokerOptions are the settings of brokers that their URLs do not hold.
type brokerOptions struct {
	cloudEvents        cloudevents.Config
	webhookConcurrency int
	// webhookSecrets is by the broker's name. Its variables are not expanded yet.
	webhookSecrets map[string]oneOrMore
}

func brokerOptionsOf(command *cli.Command, file configFile) (brokerOptions, error) {
	options := brokerOptions{
		cloudEvents: cloudevents.Config{
			Source:         setting(command, "cloudevents-source", file.CloudEventsSource),
			AMQPUnderscore: command.Bool("cloudevents-underscore"),
		},
		webhookConcurrency: command.Int("webhook-concurrency"),
		webhookSecrets:     file.WebhookSecrets,
	}
	concurrency := options.webhookConcurrency
	switch {
	case options.cloudEvents.AMQPUnderscore && options.cloudEvents.Source == "":
		return options, errors.New("--cloudevents-underscore needs --cloudevents-source")
	case command.IsSet("webhook-concurrency") && (concurrency < 1 || concurrency > transports.MaxConcurrency):
		return options, fmt.Errorf("--webhook-concurrency is %d; use 1 to %d", concurrency, transports.MaxConcurrency)
	}
	return options, nil
}

// open returns the publisher for the broker that has this name in the routes. It does not connect.
func (o brokerOptions) open(name, url string) (transports.Publisher, error) {
	switch kind := destinations.Of(url); {
	case kind == destinations.Webhook:
		return o.openWebhook(url, o.webhookSecrets[name])
	case len(o.webhookSecrets[name]) > 0:
		return nil, errors.New("it has an entry in webhook_secrets, and is not a webhook; move that to the webhook's name")
	case kind == destinations.SQS:
		return sqs.Open(url)
	}
	return brokers.Open(url)
}

func (o brokerOptions) openWebhook(url string, secrets []string) (transports.Publisher, error) {
	config := webhook.Config{Concurrency: o.webhookConcurrency}
	for _, secret := range secrets {
		expanded, err := expand(secret)
		if err != nil {
			return nil, fmt.Errorf("webhook_secrets: %w", err)
		}
		if strings.HasPrefix(expanded, "$") {
			return nil, errors.New("webhook_secrets: write a variable with braces, as ${NAME}")
		}
		config.Secrets = append(config.Secrets, expanded)
	}
	return webhook.New(url, config)
}

func hasSubscriber(url string) bool {
	kind := destinations.Of(url)
	return kind != destinations.BullMQ && kind != destinations.Webhook
}

func openSubscriber(url string, config transports.SubscriberConfig) (transports.Subscriber, error) {
	if destinations.Of(url) == destinations.SQS {
		return sqs.OpenSubscriber(url, config)
	}
	return brokers.OpenSubscriber(url, config)
}

func openTarget(url string) (target.Broker, error) {
	if destinations.Of(url) == destinations.SQS {
		return sqstarget.Broker(url)
	}
	return target.FromURL(url)
}
