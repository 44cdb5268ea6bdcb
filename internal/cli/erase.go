package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func eraseCommand() *cli.Command {
	return &cli.Command{
		Name:  "erase",
		Usage: "remove the payloads, headers and error texts of one person's events",
		Description: `It erases history and dead letters, cancels scheduled events, and deletes what consumers in this database
have given up on. What is still on its way is left and counted, unless --drop-owed is given. It cannot be undone.

Examples:
  outbox erase --aggregate-id customer-42 --dry-run
  outbox erase --aggregate-id 42 --topic customer
  outbox erase --header customer_id=42 --drop-owed`,
		Flags: []cli.Flag{
			exactFlag("aggregate-id", "aggregate `ID`"),
			exactFlag("header", "select the events that have a header, given as `NAME=VALUE`"),
			topicFilterFlag(),
			boolFlag("drop-owed", "also erase pending events and waiting messages, which are then never delivered"),
			dryRunFlag(), jsonFlag(),
		},
		Action: withStore(erase),
	}
}

// erasure is the result of an erase, and its JSON form.
type erasure struct {
	store.EraseResult
	DryRun bool `json:"dry_run"`
}

func erase(ctx context.Context, command *cli.Command, events *store.Store) error {
	options, err := eraseOptions(command)
	if err != nil {
		return err
	}
	result, err := events.Erase(ctx, options)
	if erased := result.History + result.Dead + result.Scheduled + result.Parked + result.Dropped; err != nil {
		if erased == 0 || options.DryRun {
			return err
		}
		return failedAfter(count(erased, "event")+" erased", err)
	}
	err = report(command, erasure{result, options.DryRun}, func(out io.Writer, _ erasure) error {
		return printErasure(out, result, options)
	})
	if err == nil && result.Locked > 0 {
		return fmt.Errorf("another transaction had locked %s; run this again for those", count(result.Locked, "more event"))
	}
	return err
}

func eraseOptions(command *cli.Command) (store.EraseOptions, error) {
	name, value, _ := strings.Cut(command.String("header"), "=")
	options := store.EraseOptions{
		AggregateID: command.String("aggregate-id"), Header: name, HeaderValue: value, Topic: command.String("topic"),
		DropOwed: command.Bool("drop-owed"), DryRun: command.Bool("dry-run"),
	}
	isFlag := func(value string) bool { return strings.HasPrefix(value, "--") && command.Value(value[2:]) != nil }
	switch err := refuseEmpty(command, "aggregate-id", "header", "topic"); {
	case err != nil:
		return options, err
	case slices.ContainsFunc([]string{options.AggregateID, name, options.Topic}, isFlag):
		return options, usagef("a flag has taken the next flag as its value; is a variable empty?")
	case !command.IsSet("aggregate-id") && !command.IsSet("header"):
		return options, usagef("say whose events to erase, with --aggregate-id or --header")
	case command.IsSet("header") && (name == "" || value == "" || strings.HasSuffix(name, " ")):
		return options, usagef("--header needs a name, = and a value, with no spaces between, as in customer_id=42")
	}
	return options, nil
}

func printErasure(out io.Writer, result store.EraseResult, options store.EraseOptions) error {
	type place struct {
		name   string
		events int64
	}
	heading, places := "WHERE,ERASED", []place{
		{"history", result.History}, {"dead letters", result.Dead},
		{"scheduled events", result.Scheduled}, {"consumers' dead and discarded messages", result.Parked},
	}
	if options.DryRun {
		heading = "WHERE,WOULD BE ERASED"
	}
	if options.DropOwed {
		places = append(places, place{"pending events and waiting messages", result.Dropped})
	}
	fmt.Fprintf(out, "Events with %s:\n\n", printable(describeSelection(options)))
	err := table(out, heading, places, func(p place) []any { return []any{p.name, p.events} })
	printNotes(out, erasureNotes(result, options))
	return err
}

// describeSelection shows what was searched for, since a variable that is set for another command can narrow it.
func describeSelection(options store.EraseOptions) string {
	var parts []string
	if options.AggregateID != "" {
		parts = append(parts, fmt.Sprintf("the aggregate id %q", options.AggregateID))
	}
	if options.Header != "" {
		parts = append(parts, fmt.Sprintf("the header %q = %q", options.Header, options.HeaderValue))
	}
	if options.Topic != "" {
		parts = append(parts, fmt.Sprintf("the topic %q", options.Topic))
	}
	return strings.Join(parts, " and ")
}

func erasureNotes(result store.EraseResult, options store.EraseOptions) (notes []string) {
	if result == (store.EraseResult{}) {
		notes = append(notes,
			"Nothing matched, or it is erased already. A flag takes one value, and letter case and spaces matter.")
	}
	if result.Owed > 0 {
		notes = append(notes, fmt.Sprintf("Left, since still on the way: %s. Erase again once delivered, or add --drop-owed.",
			count(result.Owed, "event")))
	}
	if result.Dropped > 0 {
		notes = append(notes, "A running relay may still send a dropped event that it has read already.")
	}
	if options.Topic != "" {
		notes = append(notes, "The outbox has a topic without the relay's prefix, and consumers have it with that. "+
			"If there is one, erase under both names.")
	}
	return append(notes,
		"Out of reach: brokers, exports, backups, and consumers in other databases. Aggregate ids stay in history.")
}
