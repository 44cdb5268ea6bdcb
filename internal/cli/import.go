package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/database"
	"github.com/outbox/outbox/store"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name:  "import",
		Usage: "move unpublished rows from another outbox's table, with their ids and in order",
		Description: "Stop the old relay first. " +
			`Moved rows are deleted from the old table, so this can be interrupted and run again.

Examples:
  outbox import --from outbox --pending-if-null published_at --dry-run
  outbox import --from legacy.messages --pending-if status=PENDING --map aggregate_id=order_id --map payload=body
  outbox import --from outbox --pending-if-null sent_at --pending-if dead=false --map aggregate_id=payload.order.id
  outbox import --from outboxevent --all-pending
  outbox import --from outbox_events --pending-if-null published_at --take-over`,
		Flags: []cli.Flag{
			stringFlag("from", "", "the old `TABLE`, as written in SQL"),
			listFlag("pending-if-null", "a row is unpublished if `COLUMN` is null, and the tests of other columns hold"),
			listFlag("pending-if",
				"a row is unpublished if `COLUMN=VALUE`, in any letter case; repeat it for more values, or for other columns"),
			boolFlag("all-pending", "every row is unpublished, as far as is known"),
			listFlag("map",
				"`OURS=THEIRS` reads one of the outbox's columns, or header.NAME, from an old column, or COLUMN.KEY in its JSON"),
			listFlag("ignore", "old `COLUMN` whose values may be lost"),
			stringFlag("order-by", "",
				"old `COLUMN` that gives the order (default: an integer id or a serial, else the time of creation)"),
			boolFlag("out-of-order", "move rows even if their order is unknown, or their keys have newer events in this outbox"),
			boolFlag("take-over",
				"the old table has the name of the outbox's own: rename it, migrate and move in one transaction"),
			dryRunFlag(), jsonFlag(),
		},
		Action: withStore(importRows),
	}
}

func importOptions(command *cli.Command) (store.ImportOptions, error) {
	options := store.ImportOptions{
		Table: command.String("from"), All: command.Bool("all-pending"), Columns: map[string]string{},
		OrderBy: command.String("order-by"), OutOfOrder: command.Bool("out-of-order"),
		TakeOver: command.Bool("take-over"), DryRun: command.Bool("dry-run"),
	}
	// The Prisma ORM keeps its tables in the schema that the URL's schema parameter names.
	// PostgreSQL would not search that schema, so it is added to a table's name that has none.
	options.Table = database.QualifyTable(command.String("database-url"), options.Table)
	var err error
	if options.PendingIf, err = pendingTests(command); err != nil {
		return options, err
	}
	if options.Table == "" || options.All == (len(options.PendingIf) > 0) {
		return options, usagef("name the old table with --from, and its unpublished rows with " +
			"at least one of --pending-if-null and --pending-if, or else with --all-pending")
	}
	for _, pair := range command.StringSlice("map") {
		ours, theirs, ok := cutPair(pair)
		if !ok || options.Columns[ours] != "" {
			return options, usagef("--map %q is malformed or repeated; write it like aggregate_id=order_id", pair)
		}
		options.Columns[ours] = theirs
	}
	for _, column := range command.StringSlice("ignore") {
		options.Ignore = append(options.Ignore, strings.TrimSpace(column))
	}
	return options, nil
}

// pendingTests turns --pending-if and --pending-if-null into [store.ImportOptions.PendingIf].
// That map gives, for each column, the values that mark a row as unpublished. An empty list
// means that the column must be null, and in a longer list the word "null" stands for null.
func pendingTests(command *cli.Command) (map[string][]string, error) {
	tests := map[string][]string{}
	for _, pair := range command.StringSlice("pending-if") {
		column, value, ok := cutPair(pair)
		if !ok {
			return nil, usagef("--pending-if %q is malformed; write it like status=PENDING", pair)
		}
		tests[column] = append(tests[column], strings.Trim(value, `'"`))
	}
	for _, column := range command.StringSlice("pending-if-null") {
		if len(tests[column]) > 0 {
			tests[column] = append(tests[column], "null")
		} else if column != "" {
			tests[column] = nil
		}
	}
	return tests, nil
}

// cutPair splits "name=value" and trims both parts. It reports false if either is empty.
func cutPair(pair string) (name, value string, ok bool) {
	name, value, _ = strings.Cut(pair, "=")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	return name, value, name != "" && value != ""
}

func importRows(ctx context.Context, command *cli.Command, events *store.Store) error {
	options, err := importOptions(command)
	if err != nil {
		return err
	}
	var endBar func()
	options.Progress, endBar = progressBar(command, "moving")
	result, err := events.Import(ctx, options)
	endBar()
	if err != nil && result.Moved > 0 {
		return failedAfter(count(int64(result.Moved), "row")+" moved", err)
	} else if err != nil {
		return err
	}
	return report(command, result, func(out io.Writer, result store.ImportResult) error {
		return printImport(out, result, options.DryRun)
	})
}

func printImport(out io.Writer, result store.ImportResult, dryRun bool) error {
	columnCells := func(ours string) []any { return []any{ours, result.Columns[ours]} }
	if err := table(out, "COLUMN,FROM", slices.Sorted(maps.Keys(result.Columns)), columnCells); err != nil {
		return err
	}
	if len(result.Statuses) > 0 {
		fmt.Fprintln(out)
		statusCells := func(status string) []any { return []any{status, result.Statuses[status]} }
		if err := table(out, "OLD STATUS,ROWS", slices.Sorted(maps.Keys(result.Statuses)), statusCells); err != nil {
			return err
		}
	}
	rows, verb := result.Moved, "moved"
	if dryRun {
		rows, verb = result.Matched, "would be moved"
	}
	_, err := fmt.Fprintf(out, "\n%s %s from %s, by %s.\n",
		count(int64(rows), "row"), verb, printable(result.Table), printable(result.OrderBy))
	printChanges(out, result)
	return err
}

// printChanges says how the imported events differ from the old rows, in ways that consumers will notice.
func printChanges(out io.Writer, result store.ImportResult) {
	if result.WithoutTopic > 0 {
		fmt.Fprintf(out, "Sent to the topic %q: %s with no topic or aggregate_type. --map topic=COLUMN chooses another.\n",
			outbox.DefaultTopic, count(int64(result.WithoutTopic), "row"))
	}
	if result.NewIDs > 0 {
		fmt.Fprintf(out, "New ids: %s without a UUID. Any old id is in the header imported_id.\n",
			count(int64(result.NewIDs), "row"))
	}
	if result.RespelledIDs > 0 {
		fmt.Fprintf(out, "Ids rewritten in lower case with hyphens: %s. The old spelling is in the header imported_id.\n",
			count(int64(result.RespelledIDs), "row"))
	}
	if result.TimeZone != "" {
		fmt.Fprintf(out, "Times without a zone are read in %s; timezone=ZONE in --database-url changes that.\n",
			printable(result.TimeZone))
	}
}
