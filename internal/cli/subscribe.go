package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/transports"
)

func subscribeCommand() *cli.Command {
	return &cli.Command{
		Name:  "subscribe",
		Usage: "create what a consumer will read from, before it runs",
		Description: `That is a bound queue on RabbitMQ, a stream and group on Redis, and a topic with the cluster's defaults
on Kafka. With --config it does so at each broker of the topic's route, under the name there. It is safe to repeat.

Examples:
  outbox subscribe --broker-url amqp://localhost --consumer inventory --topic order
  outbox subscribe --config outbox.yaml --consumer inventory --topic order`,
		Flags: []cli.Flag{
			brokerURLFlag(), routesFlag(), topicPrefixFlag(),
			stringFlag("consumer", "", "the consumer's `NAME`"),
			listFlag("topic", "`TOPIC`; repeat it for several"),
		},
		Action: subscribe,
	}
}

func subscribe(_ context.Context, command *cli.Command) error {
	consumer, topics := command.String("consumer"), command.StringSlice("topic")
	if consumer == "" || len(topics) == 0 {
		return usagef("name the --consumer and a --topic")
	}
	for i, topic := range topics {
		if topics[i] = strings.TrimSpace(topic); topics[i] == "" {
			return usagef("--topic is empty; give it a value")
		}
	}
	locations, err := locate(command, topics...)
	if err != nil {
		return err
	}
	for _, at := range locations {
		subscriber, err := at.openSubscriber(transports.SubscriberConfig{Consumer: consumer})
		if err != nil {
			return err
		}
		err = subscriber.SubscribeInitialize(at.topic)
		_ = subscriber.Close() // It has taken no message, so a failure loses nothing.
		if err != nil {
			return at.blame(err)
		}
		fmt.Fprintf(command.Root().Writer, "%s is ready for %s.\n", at, consumer)
	}
	return nil
}
