package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func replayCommand() *cli.Command {
	return &cli.Command{
		Name:      "replay",
		Usage:     "send past events again, with their ids and in order per key",
		ArgsUsage: "[ID...]",
		Description: `It queues copies in the outbox, and the running relays publish them. Every consumer of the topic gets
them, and one that drops duplicates by id will drop those that it has seen. An inbox remembers them for 90 days.

Examples:
  outbox replay --topic order --since 2026-01-31T09:00:00Z --until 2026-01-31T10:00:00Z --dry-run
  outbox replay --topic order --aggregate-id 42`,
		Flags: append(filterFlags(),
			boolFlag("discarded", "send discarded events instead of published ones"), allFlag(), dryRunFlag(), jsonFlag()),
		Action: withStore(replay),
	}
}

func replay(ctx context.Context, command *cli.Command, events *store.Store) error {
	filter, err := requireSelection(command)
	if err != nil {
		return err
	}
	options := store.ReplayOptions{Filter: filter, Discarded: command.Bool("discarded"), DryRun: command.Bool("dry-run")}
	var endBar func()
	options.Progress, endBar = progressBar(command, "queueing")
	result, err := events.Replay(ctx, options)
	endBar()
	if err != nil {
		return failedAfter(count(int64(result.Queued), "event")+" queued", err)
	}
	if result.Matched == 0 && len(filter.IDs) > 0 {
		if options.Discarded {
			return errNoSuchEvent(store.Discarded)
		}
		return errNoSuchEvent(store.Published)
	}
	return report(command, result, func(out io.Writer, result store.ReplayResult) error {
		if options.DryRun {
			_, err := fmt.Fprintf(out, "%s would be sent again.\n", count(int64(result.Matched), "event"))
			return err
		}
		_, err := fmt.Fprintf(out, "%s queued for the relays; follow them with `outbox status --watch`.\n",
			count(int64(result.Queued), "event"))
		if skipped := result.Matched - result.Queued; skipped > 0 {
			fmt.Fprintf(out, "%s had been pruned meanwhile.\n", count(int64(skipped), "more event"))
		}
		return err
	})
}
