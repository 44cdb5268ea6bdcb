package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports"
)

func tailCommand() *cli.Command {
	return &cli.Command{
		Name:      "tail",
		Usage:     "print a topic's messages as they arrive, without taking them from consumers",
		ArgsUsage: "[TOPIC]",
		Description: `It prints payloads. On RabbitMQ it needs the name of one of the topic's consumers or queues: with
no other queue bound, a tail would take events that should wait in the outbox. With --config it follows the first
broker of the topic's route, under the name there.

Examples:
  outbox tail order --broker-url kafka://localhost
  outbox tail order --broker-url redis://localhost --from-start --limit 10 --json
  outbox tail order --broker-url amqp://localhost --consumer inventory
  outbox tail order --config outbox.yaml`,
		Flags: append([]cli.Flag{
			brokerURLFlag(), routesFlag(), topicPrefixFlag(),
			exactFlag("topic", "`TOPIC`, if it is not the argument"),
			stringFlag("consumer", "", "on RabbitMQ, the `NAME` of one of the topic's consumers"),
			stringFlag("queue", "", "on RabbitMQ, instead, a `QUEUE` that you know to be bound to the topic"),
			boolFlag("from-start", "begin with the oldest message that Kafka or Redis has"),
			intFlag("limit", 0, "stop after this many messages"),
			boolFlag("json", "print a line of JSON for each message, with its headers"),
		}, logFlags()...),
		Action: tail,
	}
}

func tail(ctx context.Context, command *cli.Command) error {
	topic := cmp.Or(command.Args().First(), command.String("topic"))
	if topic == "" || command.NArg() > 1 || strings.Contains(topic, "://") {
		return usagef("name one topic, as in `outbox tail order --broker-url URL`")
	}
	locations, err := locate(command, topic)
	if err != nil {
		return err
	}
	at := locations[0]
	if strings.HasPrefix(urls.Scheme(at.url), "amqp") && command.String("consumer")+command.String("queue") == "" {
		return usagef("on RabbitMQ, name one of the topic's consumers with --consumer, or a queue bound to it with --queue; " +
			"a tail with none would take its events")
	}
	logger, err := newLogger(command)
	if err != nil {
		return err
	}
	subscriber, err := at.openSubscriber(transports.SubscriberConfig{Consumer: command.String("consumer"), Logger: logger})
	if err != nil {
		return err
	}
	defer subscriber.Close()
	options := transports.TailOptions{FromStart: command.Bool("from-start"), Queue: command.String("queue")}
	messages, err := subscriber.Tail(ctx, at.topic, options)
	if err != nil {
		return at.blame(err)
	}
	fmt.Fprintf(command.Root().ErrWriter, "Following %s; Ctrl-C stops.\n", at)
	printed := 0
	for msg := range messages {
		if err := printMessage(command, msg); err != nil {
			return err
		}
		msg.Ack()
		printed++
		if printed == command.Int("limit") {
			return nil
		}
	}
	if ctx.Err() == nil {
		return errors.New("the broker ended the tail; was the topic deleted?")
	}
	return nil
}

// tailedMessage is a message's JSON form. A payload that is not UTF-8 goes in PayloadBinary, as base64.
type tailedMessage struct {
	ID            string            `json:"id"`
	Headers       map[string]string `json:"headers"`
	Payload       string            `json:"payload,omitempty"`
	PayloadBinary []byte            `json:"payload_binary,omitempty"`
}

func printMessage(command *cli.Command, msg *message.Message) error {
	out := command.Root().Writer
	tailed := tailedMessage{ID: msg.UUID, Headers: msg.Metadata, Payload: string(msg.Payload)}
	if !utf8.Valid(msg.Payload) {
		tailed.Payload, tailed.PayloadBinary = "", msg.Payload
	}
	if command.Bool("json") {
		return writeJSON(out, tailed, "")
	}
	switch {
	case tailed.PayloadBinary != nil:
		tailed.Payload = fmt.Sprintf("(%d bytes of binary; --json shows them)", len(msg.Payload))
	case len(msg.Payload) == 0 && msg.Metadata[outbox.HeaderContentType] == outbox.ContentTypeTombstone:
		tailed.Payload = "(tombstone)"
	}
	cells := []string{
		msg.Metadata[outbox.HeaderOccurredAt], msg.UUID,
		msg.Metadata[outbox.HeaderAggregateID], msg.Metadata[outbox.HeaderEventType], tailed.Payload,
	}
	for i, cell := range cells {
		cells[i] = printable(cmp.Or(cell, "-"))
	}
	_, err := fmt.Fprintln(out, strings.Join(cells, "  "))
	return err
}
