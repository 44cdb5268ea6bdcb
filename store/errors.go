package store

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

const (
	migrateCure = "run `outbox migrate` or call Migrate"
	// missingTableCure is for a statement that cannot look where the tables are.
	missingTableCure = "if the tables exist, check the schema, the search_path and the table prefix; otherwise " + migrateCure
	conflictCure     = "choose another table prefix or schema, rename that table, or replace it with `outbox import --take-over`"
)

// serverError is what pgx and lib/pq both return for an error from PostgreSQL.
type serverError interface {
	error
	SQLState() string
}

func sqlState(err error) string {
	if server, ok := errors.AsType[serverError](err); ok {
		return server.SQLState()
	}
	return ""
}

// explain adds the cause and the cure to the errors that have a known one.
func (s *Store) explain(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) || errors.Is(err, sql.ErrTxDone) {
		return fmt.Errorf("%w: enqueue before Commit or Rollback: %w", outbox.ErrNotTransaction, err)
	}
	if isRowSecurity(err) {
		return fmt.Errorf("%w; %s: %w", errRowSecurity, rowSecurityCure, err)
	}
	switch sqlState(err) {
	case pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName:
		return fmt.Errorf("%w: %s: %w", outbox.ErrSchemaMissing, missingTableCure, err)
	case pgerrcode.InsufficientPrivilege:
		return fmt.Errorf("%w; `outbox doctor` names the missing grants", err)
	case pgerrcode.UntranslatableCharacter:
		return fmt.Errorf("%w; %s", err, serverEncodingCure)
	case pgerrcode.UndefinedColumn:
		return fmt.Errorf("%w: %s lacks the outbox's columns; %s: %w", outbox.ErrSchemaConflict, s.eventsTable(), conflictCure, err)
	}
	return err
}

func (s *Store) eventsTable() string { return s.names.apply("public.outbox_events") }
