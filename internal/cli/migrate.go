package cli

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func migrateCommand() *cli.Command {
	return &cli.Command{
		Name:  "migrate",
		Usage: "create or upgrade the outbox tables",
		Description: `Safe to repeat, and to run from several places at once.

Examples:
  outbox migrate --database-url postgres://owner@localhost/shop
  outbox migrate --schemas 'tenant_*'
  outbox migrate --print --schema billing > V7__outbox.sql`,
		Flags: []cli.Flag{
			boolFlag("print", "print the SQL for another migration tool, to run in one transaction"),
			intFlag("from-version", 0, "with --print, the schema `VERSION` that the database already has"),
			schemasFlag(),
		},
		Action: func(ctx context.Context, command *cli.Command) error {
			if !command.Bool("print") {
				if command.IsSet("from-version") {
					return usagef("--from-version goes with --print; without it, the version is read from the database")
				}
				return withStore(migrate)(ctx, command)
			}
			if hasTenants(command) {
				return usagef("--print writes the SQL for one schema; name it with --schema instead of --schemas")
			}
			script, err := store.MigrationSQL(storeConfig(command), command.Int("from-version"))
			if err != nil {
				return usageError{err}
			}
			_, err = fmt.Fprint(command.Root().Writer, script)
			return err
		},
	}
}

func migrate(ctx context.Context, command *cli.Command, events *store.Store) error {
	if hasTenants(command) {
		return migrateTenants(ctx, command, events)
	}
	if err := events.Migrate(ctx); err != nil {
		return err
	}
	_, err := fmt.Fprintf(command.Root().Writer, "The outbox schema is at version %d or later.\n", store.SchemaVersion)
	return err
}
