package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/store"
)

// connectTimeout is how long a server may take to answer at start-up.
const connectTimeout = 10 * time.Second

func databaseFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("database-url", "", "PostgreSQL `URL`, such as postgres://user:password@host/database"),
		stringFlag("schema", "", "`SCHEMA` of the outbox tables (default: the URL's schema parameter, else by the search_path)"),
		stringFlag("table-prefix", store.DefaultTablePrefix, "`PREFIX` of the outbox tables' names"),
	}
}

func storeConfig(command *cli.Command) store.Config {
	return store.Config{Schema: command.String("schema"), TablePrefix: command.String("table-prefix")}
}

// takeSchemasFromURLs makes the schema parameter of a Prisma URL the default of the flag that goes with that URL.
func takeSchemasFromURLs(command *cli.Command) error {
	for urlFlag, schemaFlag := range map[string]string{"database-url": "schema", "inbox-url": "inbox-schema"} {
		if schema := pgurl.Schema(command.String(urlFlag)); schema != "" && command.String(schemaFlag) == "" {
			if err := command.Set(schemaFlag, schema); err != nil {
				return usagef("--%s is empty, and --%s names a schema; leave one of them out", schemaFlag, urlFlag)
			}
		}
	}
	return nil
}

// withStore makes an action that runs with the database connected.
func withStore(action func(context.Context, *cli.Command, *store.Store) error) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) error {
		return withPool(ctx, command, "database-url", func(pool *pgxpool.Pool) error {
			events, err := store.New(pool, storeConfig(command))
			if err != nil {
				return usageError{err}
			}
			return action(ctx, command, events)
		})
	}
}

func withPool(ctx context.Context, command *cli.Command, flag string, use func(*pgxpool.Pool) error) error {
	config, err := parseDatabaseURL(command.String(flag))
	if err != nil {
		return usagef("--%s: %w", flag, err)
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	// Each host that hangs takes its own time-out before the next is tried.
	ping, cancel := context.WithTimeout(ctx, connectTimeout+time.Duration(len(config.ConnConfig.Fallbacks))*config.ConnConfig.ConnectTimeout)
	defer cancel()
	if err := pool.Ping(ping); err != nil {
		err = cmp.Or(serverRefusals(err), err)
		return fmt.Errorf("cannot use the database; %s: %w", databaseCure(err, "--"+flag), err)
	}
	return use(pool)
}

func parseDatabaseURL(raw string) (*pgxpool.Config, error) {
	config, err := pgurl.Parse(raw)
	if err != nil {
		return nil, err
	}
	primary.Seek(&config.ConnConfig.Config)
	const relayAndScrapes = 8
	config.MaxConns = max(config.MaxConns, relayAndScrapes)
	if _, named := config.ConnConfig.RuntimeParams["application_name"]; !named {
		config.ConnConfig.RuntimeParams["application_name"] = "outbox"
	}
	return config, nil
}

// serverRefusals keeps, of pgx's attempts to connect, those that a server refused, each with its host. It returns nil if there
// are none. The rest would bury the cause: under sslmode=prefer, even a good login starts with a TLS error if TLS is off.
func serverRefusals(err error) error {
	var attempts interface{ Unwrap() []error }
	if !errors.As(err, &attempts) {
		return nil
	}
	refusals := slices.DeleteFunc(slices.Clone(attempts.Unwrap()), func(attempt error) bool {
		return !errors.As(attempt, new(*pgconn.PgError))
	})
	return errors.Join(slices.CompactFunc(refusals, func(a, b error) bool { return a.Error() == b.Error() })...)
}

func databaseCure(err error, flag string) string {
	server, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		return "no host in " + flag + " that answers takes writes; add the primary, or promote a standby"
	case !answered:
		return "check the host, port and sslmode in " + flag + ", and that PostgreSQL is running"
	case server.Code == pgerrcode.InvalidAuthorizationSpecification:
		return "check the user name in " + flag + "; if it is right, check sslmode, any client certificate and pg_hba.conf"
	case pgerrcode.IsInvalidAuthorizationSpecification(server.Code):
		return "check the user name and password in " + flag
	case server.Code == pgerrcode.InvalidCatalogName:
		return "check the database's name in " + flag
	case server.Code == pgerrcode.UndefinedObject:
		return "check the parameters in " + flag
	}
	return "the server refused the connection"
}
