package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/database"
	"github.com/outbox/outbox/store"
)

func debeziumCommand() *cli.Command {
	return &cli.Command{
		Name:  "debezium",
		Usage: "set the outbox up for Debezium's connector, or undo that",
		Description: `Run it as the tables' owner. Then fill the database's address and login into the connector's configuration.

Examples:
  outbox debezium enable
  outbox debezium config --topic-prefix shop. > connector.json
  outbox debezium disable --print`,
		Commands: []*cli.Command{
			setDebeziumCommand("enable", true,
				"add the columns that the connector reads, and the function that its heartbeat calls",
				"The outbox is set up for Debezium. "+
					"Grant its role with `outbox grants --debezium-role`, and create the connector."),
			{
				Name: "config", Usage: "print the connector's configuration, without connecting",
				Flags: []cli.Flag{stringFlag("topic-prefix", "", "`PREFIX` of each topic's name at the broker")},
				Action: func(_ context.Context, command *cli.Command) error {
					connector, err := database.DebeziumConnector(storeConfig(command), command.String("topic-prefix"))
					if err := cmp.Or(database.RequirePostgreSQL(command.String("database-url"), "Debezium"), err); err != nil {
						return usageError{err}
					}
					return writeJSON(command.Root().Writer, connector, "  ")
				},
			},
			setDebeziumCommand("disable", false,
				"remove them, once the connector has been deleted",
				"The outbox is no longer set up for Debezium. "+
					"`outbox doctor` finds the connector's slot, if it is still there."),
		},
	}
}

// setDebeziumCommand returns the subcommand enable or disable, which prints the message done when it has succeeded.
func setDebeziumCommand(name string, enabled bool, usage, done string) *cli.Command {
	apply := withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
		if err := events.SetDebezium(ctx, enabled); err != nil {
			return err
		}
		_, err := fmt.Fprintln(command.Root().Writer, done)
		return err
	})
	return &cli.Command{
		Name: name, Usage: usage,
		Flags: []cli.Flag{boolFlag("print", "print the SQL for another migration tool, to run in one transaction")},
		Action: func(ctx context.Context, command *cli.Command) error {
			if !command.Bool("print") {
				return apply(ctx, command)
			}
			script, err := store.DebeziumSQL(storeConfig(command), enabled)
			if err := cmp.Or(database.RequirePostgreSQL(command.String("database-url"), "Debezium"), err); err != nil {
				return usageError{err}
			}
			_, err = fmt.Fprint(command.Root().Writer, script)
			return err
		},
	}
}
