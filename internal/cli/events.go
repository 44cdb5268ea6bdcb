package cli

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func limitFlag() cli.Flag {
	return intFlag("limit", store.DefaultQueryLimit,
		"most events to show: the earliest with --since or if scheduled, else the latest")
}

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name:      "events",
		Usage:     "look up pending and past events",
		ArgsUsage: "[ID...]",
		Description: `Examples:
  outbox events --topic order --aggregate-id 42
  outbox events --event-type order.paid --since 2h --json
  outbox events --payloads 0198c0de-7a11-7000-8000-5e1ec7ed1d00`,
		Flags: append(filterAndConsumerFlags(),
			stringFlag("status", "", "`STATUS`: pending, dead, published, discarded, replayed or scheduled"),
			boolFlag("failing", "only pending events that have failed and hold up their keys"),
			boolFlag("payloads", "show each event in full, with its headers and payload"), limitFlag(), jsonFlag()),
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			return showEvents(ctx, command, events, store.Query{
				Status:       store.EventStatus(command.String("status")),
				Failing:      command.Bool("failing"),
				WithPayloads: command.Bool("payloads"),
			})
		}),
	}
}

// showCommand returns a subcommand that prints the events of a query, narrowed by ids and by filter flags.
func showCommand(name, usage string, filters []cli.Flag, query store.Query) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, ArgsUsage: "[ID...]",
		Flags: append(filters, limitFlag(), jsonFlag()),
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			return showEvents(ctx, command, events, query)
		}),
	}
}

// showEvents adds the command's filter and limit to a query, and prints the result.
// A query for dead letters that names no consumer shows both the outbox's and every consumer's.
func showEvents(ctx context.Context, command *cli.Command, events *store.Store, query store.Query) error {
	filter, err := parseFilter(command)
	if err != nil {
		return err
	}
	limit := command.Int("limit")
	query.Filter, query.Limit = filter, limit
	found, err := events.Events(ctx, query)
	if err != nil {
		return err
	}
	mayBeMore := len(found) == limit
	if query.Status == store.Dead && query.Consumer == "" {
		query.Consumer = store.AnyConsumer
		parked, err := events.Events(ctx, query)
		if err != nil {
			return err
		}
		found = append(found, parked...)
		mayBeMore = mayBeMore || len(parked) == limit
	}
	if len(found) == 0 && len(filter.IDs) > 0 {
		return errNoSuchEvent(query.Status)
	}
	if len(found) == 0 && filter.ScheduleName != "" {
		return errNotScheduled
	}
	if len(found) == 0 && query.Consumer != "" {
		defer fmt.Fprintln(command.Root().ErrWriter, inItsOwnDatabase)
	}
	if mayBeMore { // The note is deferred so that it comes after the list.
		defer fmt.Fprintf(command.Root().ErrWriter, "There may be more than these %d; narrow the search or raise --limit.\n",
			len(found))
	}
	return report(command, found, func(out io.Writer, found []store.StoredEvent) error {
		switch {
		case len(found) == 0:
			_, err := fmt.Fprintln(out, "No events match.")
			return err
		case query.WithPayloads:
			printInFull(out, found)
			return nil
		case query.Status == store.Scheduled:
			return printScheduled(out, found)
		}
		return table(out, "ID,ENQUEUED,STATUS,TOPIC,AGGREGATE ID,EVENT TYPE,ATTEMPTS,LAST ERROR", found, eventCells)
	})
}

func eventCells(e store.StoredEvent) []any {
	enqueued := e.CreatedAt.Format(time.RFC3339)
	return []any{e.ID, enqueued, statusOf(e), e.Topic, e.AggregateID, e.Type, e.Attempts, firstLine(e.LastError)}
}

func statusOf(e store.StoredEvent) string {
	if e.Consumer != "" {
		return fmt.Sprintf("%s at %s", e.Status, e.Consumer)
	}
	if e.Erased {
		return string(e.Status) + ", erased"
	}
	return string(e.Status)
}

func errNoSuchEvent(status store.EventStatus) error {
	if status == "" {
		return errors.New("no such event: it was never committed, was cancelled or pruned, or does not match the other flags")
	}
	return fmt.Errorf("no such %s event in this selection; `outbox events ID` shows what became of it", status)
}

func printInFull(out io.Writer, events []store.StoredEvent) {
	for _, e := range events {
		line := func(name, value string) {
			if value != "" {
				fmt.Fprintf(out, "%-16s%s\n", name, printable(value))
			}
		}
		line("id", e.ID.String())
		line("status", statusOf(e))
		line("topic", e.Topic)
		line("aggregate id", e.AggregateID)
		line("aggregate type", e.AggregateType)
		line("event type", fmt.Sprintf("%s, version %d", e.Type, e.SchemaVersion))
		switch {
		case e.Status == store.Scheduled:
			line("name", e.ScheduleName)
			line("scheduled", e.CreatedAt.Format(time.RFC3339Nano))
			line("due", e.DeliverAt.Format(time.RFC3339Nano))
		case e.Consumer == "":
			line("sequence", fmt.Sprint(e.Sequence))
			line("enqueued", e.CreatedAt.Format(time.RFC3339Nano))
		default: // The event's own sequence and time are among the message's headers.
			line("parked", e.CreatedAt.Format(time.RFC3339Nano))
		}
		if !e.FinishedAt.IsZero() {
			line(string(e.Status), e.FinishedAt.Format(time.RFC3339Nano))
		}
		line("attempts", fmt.Sprint(e.Attempts))
		line("last error", e.LastError)
		line("traceparent", e.TraceParent)
		for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
			line("header", name+": "+e.Headers[name])
		}
		line("content type", e.ContentType)
		line("payload", e.Payload)
		line("payload, base64", base64.StdEncoding.EncodeToString(e.PayloadBinary))
		fmt.Fprintln(out)
	}
}
