package postgres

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
	// missingTableCure is for a failed statement, which unlike a check of the schema has not searched other schemas.
	missingTableCure = "if the tables exist, check the schema, the search_path and the table prefix; otherwise " + migrateCure
	conflictCure     = "choose another table prefix or schema, rename that table, or replace it with `outbox import --take-over`"
)

// serverError is what pgx and lib/pq both return for an error from PostgreSQL.
type serverError interface {
	error
	SQLState() string
}

// sqlState returns the code of an error from the server, or "" for any other error and for nil.
func sqlState(err error) string {
	if server, ok := errors.AsType[serverError](err); ok {
		return server.SQLState()
	}
	return ""
}

// isStatementRefused reports whether the server failed a statement because of the tables that it names: they
// are missing, locked or not granted. Trouble with the server or the connection gives false.
func isStatementRefused(err error) bool {
	code := sqlState(err)
	return pgerrcode.IsSyntaxErrororAccessRuleViolation(code) || pgerrcode.IsObjectNotInPrerequisiteState(code) ||
		pgerrcode.IsInvalidSchemaName(code) || pgerrcode.IsTransactionRollback(code) || pgerrcode.IsInternalError(code)
}

// explain adds the cause and the cure to the errors that have a known one.
func (d *Driver) explain(err error) error {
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
		return fmt.Errorf("%w: %s lacks the outbox's columns; %s: %w",
			outbox.ErrSchemaConflict, d.names.of(eventsTable), conflictCure, err)
	}
	return err
}
