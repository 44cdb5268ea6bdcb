// Package pgurl reads a PostgreSQL URL as people type it. It is apart from package urls,
// which the transports use, so that they link no pgx.
package pgurl

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/internal/urls"
)

// Parse returns a pool's settings. Its errors never quote the password.
func Parse(raw string) (*pgxpool.Config, error) {
	dsn, err := urls.Postgres(raw)
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(dsn)
	if malformed, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		malformed.ConnString = "the URL" // pgx hides passwords only where it can tell them.
	}
	return config, err
}
