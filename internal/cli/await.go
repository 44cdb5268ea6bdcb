package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func awaitCommand() *cli.Command {
	return &cli.Command{
		Name:  "await",
		Usage: "wait until a consumer's inbox has taken in what has been published so far",
		Description: `With --require-mirror it first waits until every relay mirrors the topic: when it then succeeds, the
consumer needs nothing more from the old broker. Without it, it waits for the relays only while some mirror and others
do not. It compares history with the inbox's records, so the relays must keep history.

Examples:
  outbox await --consumer inventory --topic order --published-since 1h
  outbox await --consumer inventory --topic order --require-mirror --inbox-url postgres://localhost/inventory`,
		Flags: append(filterFlags(),
			stringFlag("consumer", "", "the consumer's `NAME`"),
			stringFlag("inbox-url", "", "`URL` of the consumer's database, if that is another"),
			stringFlag("inbox-schema", "", "`SCHEMA` of the consumer's tables, if that is another"),
			stringFlag("inbox-table-prefix", "", "`PREFIX` of the consumer's tables, if that is another"),
			boolFlag("require-mirror", "pass only if every live relay says that it mirrors the topic, as a cut-over needs"),
			durationFlag("timeout", 10*time.Minute, "how long to wait"), jsonFlag()),
		Action: withStore(await),
	}
}

// awaited is the command's result, and its JSON form. Events is how many events the consumer was found to have received.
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
	inbox, closeInbox, err := openInboxStore(ctx, command)
	if err != nil {
		return err
	}
	defer closeInbox()
	ctx, cancel := context.WithTimeout(ctx, command.Duration("timeout"))
	defer cancel()
	showBar, endBar := progressBar(command, "taken in")
	total, err := events.AwaitConsumer(ctx, store.AwaitOptions{
		Filter: filter, Inbox: inbox, Progress: showBar, RequireMirror: command.Bool("require-mirror"),
		Warn: func(warning string) { fmt.Fprintln(command.Root().ErrWriter, "Note: "+printable(warning)) },
	})
	endBar()
	if err != nil {
		return err
	}
	return report(command, awaited{filter.Consumer, total}, func(out io.Writer, result awaited) error {
		if result.Events == 0 {
			_, err := fmt.Fprintf(out, "The topic is idle, and %s has nothing to take in.\n", printable(result.Consumer))
			return err
		}
		_, err := fmt.Fprintf(out, "%s has taken in all %s.\n", printable(result.Consumer), count(int64(result.Events), "event"))
		return err
	})
}

// openInboxStore opens the consumer's tables. Each of the --inbox-* flags defaults to its counterpart for the outbox.
func openInboxStore(ctx context.Context, command *cli.Command) (_ *store.Store, closePool func(), _ error) {
	urlFlag := "database-url"
	if command.String("inbox-url") != "" {
		urlFlag = "inbox-url"
	}
	return openStore(ctx, command, urlFlag, store.Config{
		Schema:      cmp.Or(command.String("inbox-schema"), command.String("schema")),
		TablePrefix: cmp.Or(command.String("inbox-table-prefix"), command.String("table-prefix")),
	})
}
