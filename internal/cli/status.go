package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show the backlog and the live relays",
		Description: `Examples:
  outbox status
  outbox status --json | jq '[.topics[].pending] | add'`,
		Flags: []cli.Flag{jsonFlag()},
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			status, err := events.Status(ctx)
			if err != nil {
				return err
			}
			return report(command, status, printStatus)
		}),
	}
}

func printStatus(out io.Writer, status store.Status) error {
	if len(status.Topics) == 0 {
		fmt.Fprintln(out, "Nothing is pending.")
	} else if err := table(out, "TOPIC,PENDING,OLDEST,DEAD,HELD KEYS", status.Topics, func(t store.TopicStatus) []any {
		return []any{t.Topic, t.Pending, seconds(t.OldestAgeSeconds), t.Dead, t.HeldKeys}
	}); err != nil {
		return err
	}
	fmt.Fprintln(out)
	if len(status.Relays) == 0 {
		_, err := fmt.Fprintln(out, "No relay is running, so nothing is being published. Start one with `outbox relay`.")
		return err
	}
	return table(out, "RELAY,SHARDS,STARTED", status.Relays, func(r store.RelayStatus) []any {
		return []any{r.Name, len(r.Shards), r.StartedAt.UTC().Format(time.RFC3339)}
	})
}
