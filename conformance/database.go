package conformance

import (
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/postgres/pgpool"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
)

// Database is a database other than PostgreSQL. Get one from package conformance/mysql or conformance/sqlite.
// Its fields are for those packages, and are not covered by the compatibility promise.
type Database struct {
	Sandboxes sandbox.Provider
	Dialector func(*sql.DB) gorm.Dialector
	// Kill is the default of Faults.KillDatabase.
	Kill target.Kill
}

// database returns the one that the settings name, without connecting.
func (c Config) database() (*Database, error) {
	switch {
	case c.Database != nil && c.DatabaseURL != "":
		return nil, errors.New("conformance: set either DatabaseURL or Database")
	case c.Database != nil:
		return c.Database, nil
	}
	config, err := pgpool.Parse(c.DatabaseURL)
	if err != nil {
		return nil, fmt.Errorf("conformance: DatabaseURL is for PostgreSQL, and Database for MySQL and SQLite: %w", err)
	}
	return &Database{Sandboxes: pgsandbox.Provider{Config: config}}, nil
}
