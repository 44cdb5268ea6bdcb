package outbox

import "errors"

var (
	// ErrInvalidEvent matches every [*InvalidEventError].
	ErrInvalidEvent = errors.New("outbox: invalid event")
	// ErrNotTransaction means that enqueue was given a handle that is not an open transaction, so the event
	// could not have committed together with the caller's own rows.
	ErrNotTransaction = errors.New("outbox: not an open transaction")
	// ErrDuplicateID means that an event that is still pending, or still scheduled, has the same id. It is the
	// database that detects the duplicate, so the caller's transaction is aborted.
	ErrDuplicateID = errors.New("outbox: duplicate event id")
	// ErrSchemaMissing means that the outbox tables are absent or need a migration.
	ErrSchemaMissing = errors.New("outbox: schema is missing or out of date")
	// ErrSchemaTooNew means that a later release has migrated the outbox tables in a way
	// that this release cannot use.
	ErrSchemaTooNew = errors.New("outbox: schema is too new")
	// ErrSchemaConflict means that the name of one of the outbox's tables is taken by
	// something that the outbox did not create.
	ErrSchemaConflict = errors.New("outbox: table name is taken")
)

// InvalidEventError is the refusal of an event before it reached the database:
// nothing was written and the transaction is still usable. It never quotes a
// payload or a header's value.
type InvalidEventError struct {
	// Field is the field of [Event] at fault, such as "Payload".
	Field string
	// Reason says what is wrong and how to mend it.
	Reason string
}

func (e *InvalidEventError) Error() string {
	return ErrInvalidEvent.Error() + ": " + e.Field + " " + e.Reason
}

// Unwrap returns [ErrInvalidEvent].
func (e *InvalidEventError) Unwrap() error { return ErrInvalidEvent }
