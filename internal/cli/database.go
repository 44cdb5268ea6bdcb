package cli

import (
	"context"
	"time"

	"github.com/urfave/cli/v3"
	_ "modernc.org/sqlite" // It needs no C compiler, so the command stays a static binary.

	"github.com/outbox/outbox/internal/database"
	"github.com/outbox/outbox/store"
)

// connectTimeout is how long a database or a broker may take to answer at start-up.
const connectTimeout = 10 * time.Second

func databaseFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("database-url", "",
			"database `URL`: postgres:// or mysql:// with user:password@host/database, or sqlite:PATH"),
		stringFlag("schema", "", "`SCHEMA` of the outbox tables (default: the URL's schema parameter, else by the search_path)"),
		stringFlag("table-prefix", store.DefaultTablePrefix, "`PREFIX` of the outbox tables' names"),
	}
}

func storeConfig(command *cli.Command) store.Config {
	return store.Config{Schema: command.String("schema"), TablePrefix: command.String("table-prefix")}
}

// takeSchemasFromURLs makes a URL's schema parameter, which URLs written for the Prisma ORM
// have, the default of --schema or --inbox-schema. --schemas overrides it.
func takeSchemasFromURLs(command *cli.Command) error {
	for urlFlag, schemaFlag := range map[string]string{"database-url": "schema", "inbox-url": "inbox-schema"} {
		if schemaFlag == "schema" && hasTenants(command) {
			continue
		}
		if schema := database.SchemaIn(command.String(urlFlag)); schema != "" && command.String(schemaFlag) == "" {
			if err := command.Set(schemaFlag, schema); err != nil {
				return usagef("--%s is empty, and --%s names a schema; leave one of them out", schemaFlag, urlFlag)
			}
		}
	}
	return nil
}

// withStore makes an action that runs with the outbox that --database-url, --schema and --table-prefix name.
func withStore(action func(context.Context, *cli.Command, *store.Store) error) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) error {
		events, closePool, err := openStore(ctx, command, "database-url", storeConfig(command))
		if err != nil {
			return err
		}
		defer closePool()
		return action(ctx, command, events)
	}
}

// openStore returns an outbox in the database that a flag names, once that database has answered.
func openStore(
	ctx context.Context, command *cli.Command, urlFlag string, config store.Config,
) (_ *store.Store, closePool func(), _ error) {
	return openStoreAt(ctx, command, urlFlag, command.String(urlFlag), config)
}

// openStoreAt is openStore for one of the URLs of a flag that may have several.
func openStoreAt(
	ctx context.Context, command *cli.Command, urlFlag, url string, config store.Config,
) (_ *store.Store, closePool func(), _ error) {
	db, err := database.Parse(url)
	if err != nil {
		return nil, nil, usagef("--%s: %w", urlFlag, err)
	}
	pool, err := db.Connect(ctx, connectOptions(command, urlFlag))
	if err != nil {
		return nil, nil, err
	}
	events, err := pool.NewStore(config)
	if err != nil {
		pool.Close()
		return nil, nil, usageError{err}
	}
	return events, pool.Close, nil
}

func connectOptions(command *cli.Command, urlFlag string) database.ConnectOptions {
	return database.ConnectOptions{Timeout: connectTimeout, URLName: "--" + urlFlag, MayCreate: command.Name == "migrate"}
}

// databaseKind is the kind of database that --database-url names, for a command that prints SQL without connecting.
func databaseKind(command *cli.Command) database.Kind {
	return database.KindOf(command.String("database-url"))
}

func parseDatabase(command *cli.Command, urlFlag string) (database.Database, error) {
	db, err := database.Parse(command.String(urlFlag))
	if err != nil {
		return db, usagef("--%s: %w", urlFlag, err)
	}
	return db, nil
}
