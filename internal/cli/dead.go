package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func deadCommand() *cli.Command {
	return &cli.Command{
		Name:  "dead",
		Usage: "list, show, group, retry or discard dead letters",
		Description: `These are the relays' dead letters, and those of the consumers whose inboxes are in this database. Both are
listed; to change a consumer's, name it with --consumer.

Examples:
  outbox dead list --topic order
  outbox dead groups
  outbox dead show 0198c0de-7a11-7000-8000-5e1ec7ed1d00
  outbox dead retry --topic order --event-type order.paid --dry-run
  outbox dead retry --consumer inventory --all
  outbox dead discard --older-than 30d`,
		Commands: []*cli.Command{
			showCommand("list", "list dead letters", filterAndConsumerFlags(), store.Query{Status: store.Dead}),
			showCommand("show", "show dead letters with their headers and payloads", filterAndConsumerFlags(),
				store.Query{Status: store.Dead, WithPayloads: true}),
			deadGroupsCommand(),
			changeDeadCommand("retry", "send dead letters again, each before the events held behind it",
				"retried", (*store.Store).RetryDead),
			changeDeadCommand("discard", "move dead letters to history, and let the events behind them go",
				"discarded", (*store.Store).DiscardDead),
		},
	}
}

func deadGroupsCommand() *cli.Command {
	return &cli.Command{
		Name: "groups", Usage: "count dead letters by their errors, which --last-error then selects",
		Flags: append(filterAndConsumerFlags(), jsonFlag()),
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			filter, err := parseFilter(command)
			if err != nil {
				return err
			}
			groups, err := events.DeadGroups(ctx, filter)
			if err == nil && filter.Consumer == "" {
				var parked []store.DeadGroup
				filter.Consumer = store.AnyConsumer
				parked, err = events.DeadGroups(ctx, filter)
				groups = append(groups, parked...)
			}
			if err != nil {
				return err
			}
			return report(command, groups, func(out io.Writer, groups []store.DeadGroup) error {
				return table(out, "DEAD,CONSUMER,TOPIC,LATEST,ERROR", groups, func(g store.DeadGroup) []any {
					return []any{g.Count, g.Consumer, g.Topic, g.LatestAt.Format(time.RFC3339), g.LastError}
				})
			})
		}),
	}
}

func dryRunFlag() cli.Flag { return boolFlag("dry-run", "only count what would change") }

func allFlag() cli.Flag { return boolFlag("all", "select everything, when no other flag selects") }

// changeResult is the result of retry, discard or cancel, and its JSON form.
type changeResult struct {
	Action string `json:"action"`
	Events int64  `json:"events"`
	DryRun bool   `json:"dry_run"`
}

// deadMethod is a method of a store that changes or counts the dead letters that match a filter, and
// returns their number. A dead letter is an event that has failed for good and waits for an operator.
type deadMethod func(*store.Store, context.Context, store.Filter) (int64, error)

// changeDeadCommand returns the subcommand retry or discard. The argument done is the last
// word of its message, such as "retried" in "3 dead letters retried".
func changeDeadCommand(name, usage, done string, method deadMethod) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, ArgsUsage: "[ID...]",
		Flags: append(filterAndConsumerFlags(), allFlag(), dryRunFlag(), jsonFlag()),
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			filter, err := requireSelection(command)
			if err != nil {
				return err
			}
			result := changeResult{Action: name, DryRun: command.Bool("dry-run")}
			apply, verb := method, done
			if result.DryRun {
				apply, verb = (*store.Store).CountDead, "would be "+done
			}
			if result.Events, err = apply(events, ctx, filter); err != nil {
				return fmt.Errorf("%s %s, then: %w", count(result.Events, "dead letter"), verb, err)
			}
			if filter.Consumer == "" {
				mentionConsumersDeadLetters(ctx, command, events, filter)
			} else if result.Events == 0 {
				fmt.Fprintln(command.Root().ErrWriter, "Nothing matched. `outbox consumers` shows the names and topics.",
					inItsOwnDatabase)
			}
			if result.Events == 0 && len(filter.IDs) > 0 {
				return errNoSuchEvent(store.Dead)
			}
			return report(command, result, func(out io.Writer, result changeResult) error {
				_, err := fmt.Fprintf(out, "%s %s.\n", count(result.Events, "dead letter"), verb)
				return err
			})
		}),
	}
}

const inItsOwnDatabase = "If a consumer has a database of its own, give that as --database-url."

// mentionConsumersDeadLetters warns if the filter also matches dead letters that consumers
// keep in their own tables. Retry and discard leave those alone without --consumer, but
// `outbox dead list` shows them, so the user may expect them to have been changed.
func mentionConsumersDeadLetters(ctx context.Context, command *cli.Command, events *store.Store, filter store.Filter) {
	filter.Consumer = store.AnyConsumer
	// The command has already done its work, so a failure to count must not fail it.
	if parked, _ := events.CountDead(ctx, filter); parked > 0 {
		fmt.Fprintf(command.Root().ErrWriter, "Left alone: %s of consumers. Add --consumer NAME for those.\n",
			count(parked, "dead letter"))
	}
}
