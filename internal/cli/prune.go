package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func pruneCommand() *cli.Command {
	return &cli.Command{
		Name:  "prune",
		Usage: "delete old history, which relays also do by themselves",
		Description: `Pending events and dead letters are never pruned. To archive all history, run the relays with
--retention forever, and this command with --export on a schedule.

Examples:
  outbox prune --older-than 30d --dry-run
  outbox prune --older-than 7d --export history.jsonl`,
		Flags: []cli.Flag{
			stringFlag("older-than", "", "`AGE` since publication or discard, such as 12h or 7d"),
			stringFlag("export", "", "append each event to `FILE` as a line of JSON before deleting it"),
			dryRunFlag(), jsonFlag(),
		},
		Action: withStore(prune),
	}
}

func prune(ctx context.Context, command *cli.Command, events *store.Store) error {
	age, err := parseAge("older-than", command.String("older-than"))
	if err != nil {
		return err
	}
	options := store.PruneOptions{OlderThan: age, DryRun: command.Bool("dry-run")}
	if command.IsSet("export") && !options.DryRun {
		file, err := openExport(command.String("export"))
		if err != nil {
			return fmt.Errorf("--export: %w; nothing was pruned", err)
		}
		defer file.Close()
		options.Export = file
	}
	result, err := events.Prune(ctx, options)
	if err != nil {
		return fmt.Errorf("%s pruned, then: %w", count(result.Pruned, "event"), err)
	}
	return report(command, result, func(out io.Writer, result store.PruneResult) error {
		cutoff := result.Cutoff.Format(time.RFC3339)
		if options.DryRun {
			_, err := fmt.Fprintf(out, "%s from before %s would be pruned.\n", count(result.Remaining, "event"), cutoff)
			return err
		}
		_, err := fmt.Fprintf(out, "%s from before %s pruned.\n", count(result.Pruned, "event"), cutoff)
		if result.Remaining > 0 {
			fmt.Fprintf(out, "Another transaction had locked %s; run this again for those.\n",
				count(result.Remaining, "more event"))
		}
		return err
	})
}

// openExport opens a file to append to. If an earlier export was cut short in the middle of a line,
// it ends that line, so that the next event is not joined to it.
func openExport(path string) (*os.File, error) {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it must be a regular file, so that it can be synced before events are deleted")
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600) //nolint:gosec // The user names their own file.
	if err != nil {
		return nil, err
	}
	last := []byte{'\n'}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size > 0 {
		_, err = file.ReadAt(last, size-1)
	}
	if err == nil && last[0] != '\n' {
		_, err = file.WriteString("\n")
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
