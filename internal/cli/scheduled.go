package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func scheduledCommand() *cli.Command {
	return &cli.Command{
		Name:  "scheduled",
		Usage: "list, show or cancel the events that are not due yet",
		Description: `They are listed by when they are due. --since, --until and --older-than go by when they were scheduled.

Examples:
  outbox scheduled list --aggregate-id 42
  outbox scheduled show --schedule-name payment-deadline:42
  outbox scheduled cancel --schedule-name payment-deadline:42
  outbox scheduled cancel --event-type reminder.due --dry-run`,
		Commands: []*cli.Command{
			showCommand("list", "list scheduled events", scheduledFilterFlags(), store.Query{Status: store.Scheduled}),
			showCommand("show", "show scheduled events with their headers and payloads", scheduledFilterFlags(),
				store.Query{Status: store.Scheduled, WithPayloads: true}),
			{
				Name: "cancel", Usage: "cancel scheduled events, which are then never sent", ArgsUsage: "[ID...]",
				Flags:  append(scheduledFilterFlags(), allFlag(), dryRunFlag(), jsonFlag()),
				Action: withStore(cancelScheduled),
			},
		},
	}
}

func scheduledFilterFlags() []cli.Flag {
	flags := slices.DeleteFunc(filterFlags(), func(flag cli.Flag) bool { return flag.Names()[0] == "published-since" })
	return append(flags, exactFlag("schedule-name", "the `NAME` that the event was scheduled under"))
}

var errNotScheduled = errors.New("no such event is scheduled: it has come due or was cancelled, or does not match the flags")

func cancelScheduled(ctx context.Context, command *cli.Command, events *store.Store) error {
	if filter, err := parseFilter(command); err == nil && filter.IsZero() && !command.Bool("all") {
		return usagef("say which events, by id or with --schedule-name, --topic, --event-type, --aggregate-id or a time; " +
			"or pass --all")
	}
	filter, err := requireSelection(command)
	if err != nil {
		return err
	}
	result := changeResult{Action: "cancel", DryRun: command.Bool("dry-run")}
	apply, verb := events.CancelScheduled, "cancelled"
	if result.DryRun {
		apply, verb = events.CountScheduled, "would be cancelled"
	}
	result.Events, err = apply(ctx, filter)
	summary := count(result.Events, "scheduled event") + " " + verb
	switch {
	case err != nil:
		return failedAfter(summary, err)
	case result.Events == 0 && (len(filter.IDs) > 0 || filter.ScheduleName != ""):
		return errNotScheduled
	}
	return report(command, result, func(out io.Writer, _ changeResult) error {
		_, err := fmt.Fprintln(out, summary+".")
		return err
	})
}

func printScheduled(out io.Writer, events []store.StoredEvent) error {
	return table(out, "ID,DUE,NAME,TOPIC,AGGREGATE ID,EVENT TYPE", events, func(e store.StoredEvent) []any {
		return []any{e.ID, e.DeliverAt.Format(time.RFC3339), cmp.Or(e.ScheduleName, "-"), e.Topic, e.AggregateID, e.Type}
	})
}

// scheduledNotes returns the status's sentence on scheduled events, if there are any.
func scheduledNotes(scheduled store.ScheduledStatus) []string {
	if scheduled.Waiting == 0 {
		return nil
	}
	note := fmt.Sprintf("Scheduled: %s, of which %d overdue",
		countCell(scheduled.Waiting, scheduled.Estimated), scheduled.Overdue)
	if scheduled.OverdueSeconds > 0 {
		note += ", the first by " + seconds(scheduled.OverdueSeconds)
	}
	return []string{note + "."}
}
