// Package pgpool opens a PostgreSQL pool for our own programs, which have only a connection string
// to go by. A program that uses the library brings its own pool instead.
package pgpool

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

	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/internal/postgres/primary"
)

// Parse returns a pool's settings, without connecting. It adds our defaults to what the string says: the pool picks the
// primary among several hosts, has enough connections for a relay and its metrics, and shows as "outbox" in the
// server's list of sessions.
func Parse(url string) (*pgxpool.Config, error) {
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, err
	}
	primary.Seek(&config.ConnConfig.Config)
	const enoughForRelayAndScrapes = 8
	config.MaxConns = max(config.MaxConns, enoughForRelayAndScrapes)
	if _, named := config.ConnConfig.RuntimeParams["application_name"]; !named {
		config.ConnConfig.RuntimeParams["application_name"] = "outbox"
	}
	return config, nil
}

// Connect opens a pool, and returns it once the server has answered a ping within the time-out. Otherwise the error
// says what to check. In that advice, urlName stands for the connection string, as in "--database-url".
func Connect(ctx context.Context, config *pgxpool.Config, timeout time.Duration, urlName string) (*pgxpool.Pool, error) {
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	// Each host that hangs takes its own time-out before the next is tried.
	timeout += time.Duration(len(config.ConnConfig.Fallbacks)) * config.ConnConfig.ConnectTimeout
	ping, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := pool.Ping(ping); err != nil {
		pool.Close()
		err = cmp.Or(serverRefusals(err), err)
		return nil, fmt.Errorf("cannot use the database; %s: %w", cure(err, urlName), err)
	}
	return pool, nil
}

// serverRefusals keeps those of pgx's attempts to connect that a server refused, each with its host, or returns nil.
// The other attempts would bury the cause: under sslmode=prefer, even a good login starts with a TLS error if TLS is off.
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

// cure tells the user what to check after a connection has failed.
func cure(err error, urlName string) string {
	server, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		return "no host in " + urlName + " that answers takes writes; add the primary, or promote a standby"
	case !answered:
		return "check the host, port and sslmode in " + urlName + ", and that PostgreSQL is running"
	case server.Code == pgerrcode.InvalidAuthorizationSpecification:
		return "check the user name in " + urlName + "; if it is right, check sslmode, any client certificate and pg_hba.conf"
	case pgerrcode.IsInvalidAuthorizationSpecification(server.Code):
		return "check the user name and password in " + urlName
	case server.Code == pgerrcode.InvalidCatalogName:
		return "check the database's name in " + urlName
	case server.Code == pgerrcode.UndefinedObject:
		return "check the parameters in " + urlName
	}
	return "the server refused the connection"
}
