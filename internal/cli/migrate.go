package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/driver"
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
  outbox migrate --print --schema billing > V7__outbox.sql
  outbox migrate --print --database-url mysql: > V7__outbox.sql`,
		Flags: []cli.Flag{
			boolFlag("print", "print the SQL for another migration tool, for the kind of database in --database-url"),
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
			script, err := databaseKind(command).MigrationSQL(storeConfig(command), command.Int("from-version"))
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
	if strings.Contains(events.Config().Schema, "*") && events.CheckSchema(ctx) != nil {
		return usagef("--schema names one schema, which this would create with a * in its name; for a pattern, write --schemas")
	}
	if err := events.Migrate(ctx); err != nil {
		return err
	}
	if databaseKind(command).Name() == "mysql" {
		warnOfMissingTrigger(ctx, command, events)
	}
	_, err := fmt.Fprintf(command.Root().Writer, "The outbox schema is at version %d or later.\n", store.SchemaVersion)
	return err
}

// warnOfMissingTrigger shows what the doctor would, since a migration on MySQL succeeds even if its trigger is refused.
func warnOfMissingTrigger(ctx context.Context, command *cli.Command, events *store.Store) {
	for _, found := range driver.Of(events).Diagnose(ctx, time.Hour) {
		if found.Check == "trigger" && found.Cure != "" {
			fmt.Fprintf(command.Root().ErrWriter, "outbox: %s.\nTo do: %s.\n", printable(found.Summary), printable(found.Cure))
		}
	}
}

// migrateTenants goes on past a tenant that fails, so that one does not keep the others on the old version.
func migrateTenants(ctx context.Context, command *cli.Command, events *store.Store) error {
	stores, err := tenantStores(ctx, command, events)
	if err != nil {
		return err
	}
	var migrated int64
	for _, tenant := range stores {
		if err := tenant.Migrate(ctx); ctx.Err() != nil {
			return failedAfter(count(migrated, "schema")+" migrated", ctx.Err())
		} else if err != nil {
			fmt.Fprintln(command.Root().ErrWriter, printable(tenant.Config().Schema+": "+errorText(err)))
		} else {
			migrated++
		}
	}
	fmt.Fprintf(command.Root().Writer, "The outbox is at version %d or later in %s.\n",
		store.SchemaVersion, count(migrated, "schema"))
	if failed := int64(len(stores)) - migrated; failed > 0 {
		return fmt.Errorf("%s could not be migrated", count(failed, "schema"))
	}
	return nil
}
