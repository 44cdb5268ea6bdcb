package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func subscribeCommand() *cli.Command {
	return &cli.Command{
		Name:  "subscribe",
		Usage: "create what a consumer will read from, before it runs",
		Description: `That is a bound queue on RabbitMQ, a stream and group on Redis, and a topic with the cluster's defaults
on Kafka. It is safe to repeat.

Examples:
  outbox subscribe --broker-url amqp://localhost --consumer inventory --topic order`,
		Flags: []cli.Flag{
			brokerURLFlag(), topicPrefixFlag(),
			stringFlag("consumer", "", "the consumer's `NAME`"),
			listFlag("topic", "`TOPIC`; repeat it for several"),
		},
		Action: func(_ context.Context, command *cli.Command) error {
			consumer, topics := command.String("consumer"), command.StringSlice("topic")
			if consumer == "" || len(topics) == 0 {
				return usagef("name the --consumer and a --topic")
			}
			subscriber, err := openSubscriber(command, transports.SubscriberConfig{Consumer: consumer})
			if err != nil {
				return err
			}
			defer subscriber.Close()
			for _, topic := range topics {
				if topic = strings.TrimSpace(topic); topic == "" {
					return usagef("--topic is empty; give it a value")
				}
				topic = command.String("topic-prefix") + topic
				if err := subscriber.SubscribeInitialize(topic); err != nil {
					return err
				}
				fmt.Fprintf(command.Root().Writer, "%s is ready for %s.\n", printable(topic), consumer)
			}
			return nil
		},
	}
}

func openSubscriber(command *cli.Command, config transports.SubscriberConfig) (transports.Subscriber, error) {
	silenceRedisClient()
	config.Consumer = cmp.Or(config.Consumer, "tail") // A subscriber needs a name, and `outbox tail` may have none.
	subscriber, err := brokers.OpenSubscriber(command.String("broker-url"), config)
	if err != nil {
		return nil, usagef("--broker-url or --consumer: %w", err)
	}
	return subscriber, nil
}
