package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func awaitCommand() *cli.Command {
	return &cli.Command{
		Name:  "await",
		Usage: "wait until a consumer's inbox has taken in what has been published so far",
		Description: `Run it once every relay mirrors: when it succeeds, the consumer needs nothing more from the old broker.
It compares history with the inbox's records, so the relays must keep history.

Examples:
  outbox await --consumer inventory --topic order --published-since 1h
  outbox await --consumer inventory --topic order --inbox-url postgres://localhost/inventory`,
		Flags: append(filterFlags(),
			stringFlag("consumer", "", "the consumer's `NAME`"),
			stringFlag("inbox-url", "", "PostgreSQL `URL` of the consumer's database, if that is another"),
			stringFlag("inbox-schema", "", "`SCHEMA` of the consumer's tables, if that is another"),
			stringFlag("inbox-table-prefix", "", "`PREFIX` of the consumer's tables, if that is another"),
			durationFlag("timeout", 10*time.Minute, "how long to wait"), jsonFlag()),
		Action: withStore(await),
	}
}

type awaited struct {
	Consumer string `json:"consumer"`
	Events   int    `json:"events"`
}

func await(ctx context.Context, command *cli.Command, events *store.Store) error {
	filter, err := parseFilter(command)
	if err != nil {
		return err
	}
	if filter.Consumer == "" || filter.Topic == "" {
		return usagef("name the --consumer and the --topic")
	}
	either := func(own, shared string) string {
		if command.String(own) != "" {
			return own
		}
		return shared
	}
	config := store.Config{Schema: command.String(either("inbox-schema", "schema")), TablePrefix: command.String(either("inbox-table-prefix", "table-prefix"))}
	return withPool(ctx, command, either("inbox-url", "database-url"), func(pool *pgxpool.Pool) error {
		showBar, endBar := progressBar(command, "taken in")
		options := store.AwaitOptions{Filter: filter, Progress: showBar}
		if options.Inbox, err = store.New(pool, config); err != nil {
			return usageError{err}
		}
		ctx, cancel := context.WithTimeout(ctx, command.Duration("timeout"))
		defer cancel()
		total, err := events.AwaitConsumer(ctx, options)
		if endBar(); err != nil {
			return err
		}
		return report(command, awaited{filter.Consumer, total}, func(out io.Writer, result awaited) error {
			_, err := fmt.Fprintf(out, "%s has taken in all %s.\n", printable(result.Consumer), count(int64(result.Events), "event"))
			return err
		})
	})
}
