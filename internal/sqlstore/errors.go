package sqlstore

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/outbox/outbox"
)

const (
	migrateCure  = "run `outbox migrate` or call Migrate"
	conflictCure = "choose another table prefix, or rename that table"
	// ReadOnlyCure is for a server that takes no writes.
	ReadOnlyCure = "connect to the primary, with an account that may write"
)

// explainedError has its cause and its cure already, so that no second call of explain repeats them.
type explainedError struct{ error }

func (e explainedError) Unwrap() error { return e.error }

// explain adds the cause and the cure to the errors that have a known one.
func (d *Driver) explain(err error) error {
	if err == nil || errors.As(err, new(explainedError)) {
		return err
	}
	if errors.Is(err, sql.ErrTxDone) {
		return explainedError{fmt.Errorf("%w: it has been committed or rolled back: %w", outbox.ErrNotTransaction, err)}
	}
	switch d.engine.Classify(err) {
	case MissingTable:
		err = fmt.Errorf("%w: if the tables exist, check the database and the table prefix; otherwise %s: %w",
			outbox.ErrSchemaMissing, migrateCure, err)
	case MissingColumn:
		err = fmt.Errorf("%w: a table lacks the outbox's columns; %s: %w", outbox.ErrSchemaConflict, conflictCure, err)
	case Denied:
		err = fmt.Errorf("%w; `outbox doctor` names the missing grants", err)
	case ReadOnly:
		err = fmt.Errorf("the database takes no writes; %s: %w", ReadOnlyCure, err)
	case Busy:
		err = fmt.Errorf("another transaction has the database's one write lock; keep transactions short, "+
			"and give the pool a busy timeout and _txlock=immediate: %w", err)
	case TriggerOwnerGone:
		err = fmt.Errorf("the account that created the trigger %sgate has gone; drop the trigger, and migrate again: %w",
			d.config.TablePrefix, err)
	default:
		return err
	}
	return explainedError{err}
}
