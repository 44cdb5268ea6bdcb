package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func grantsCommand() *cli.Command {
	duties := []store.Duty{store.DutyWriter, store.DutyRelay, store.DutyOperator, store.DutyConsumer, store.DutyDebezium}
	command := &cli.Command{
		Name:  "grants",
		Usage: "print the SQL that gives roles what they need, without connecting",
		Description: `Examples:
  outbox grants --writer-role app --relay-role app --operator-role oncall | psql "$OUTBOX_DATABASE_URL"
  outbox grants --database-url mysql: --writer-role 'app@10.%' | mysql shop`,
		Action: func(_ context.Context, command *cli.Command) error {
			var script strings.Builder
			for _, duty := range duties {
				if role := command.String(roleFlag(duty)); role != "" {
					statements, err := databaseKind(command).GrantSQL(storeConfig(command), duty, role)
					if err != nil {
						return usageError{err}
					}
					script.WriteString(statements)
				}
			}
			if script.Len() == 0 {
				return usagef("name a role with --writer-role, --relay-role, --operator-role, --consumer-role or --debezium-role")
			}
			_, err := fmt.Fprint(command.Root().Writer, script.String())
			return err
		},
	}
	for _, duty := range duties {
		command.Flags = append(command.Flags, stringFlag(roleFlag(duty), "", "database `ROLE` for the duty "+string(duty)))
	}
	return command
}

func roleFlag(duty store.Duty) string { return string(duty) + "-role" }
