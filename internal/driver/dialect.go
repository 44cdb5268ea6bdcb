package driver

// Dialect is how a database differs from others, as far as the GORM plugin and the test suites must know. The plugin
// has to learn which rows a user's statement wrote. With the zero Dialect it adds a RETURNING clause
// for that, and takes the rows to come in the order of insertion, as in PostgreSQL and SQLite.
type Dialect struct {
	// Name is GORM's name for the database, such as "postgres".
	Name string
	// MarkConflict and ConflictWasMarked let an upsert say which rows it updated instead of inserting. MarkConflict is a
	// condition for DO UPDATE ... WHERE that always holds, and notes that it was evaluated. ConflictWasMarked is a boolean for
	// RETURNING, which is true if MarkConflict was evaluated for the same row. Both are empty if the database has no such means.
	MarkConflict, ConflictWasMarked string
	// ReturningSeesJoins is true if the RETURNING clause of UPDATE ... FROM also sees the joined
	// tables, so that its columns need the table's name.
	ReturningSeesJoins bool
	// WithoutReturning is set for MySQL and MariaDB, where the plugin cannot add that clause.
	WithoutReturning *WithoutReturning
	// CommitsAfterFailure is true if a transaction can still commit after one of its statements has failed.
	CommitsAfterFailure bool
	// HasOneWriter is true if a transaction that has written keeps all others from writing until it ends.
	// Only one relay then works at a time, and the others stand by.
	HasOneWriter bool
}

// WithoutReturning is SQL by which the GORM plugin learns what a statement has done. Column names come quoted.
type WithoutReturning struct {
	// ForgetNotes and ForgetLastID are statements that clear what earlier statements have left on the connection.
	ForgetNotes, ForgetLastID string
	// Note returns an expression that equals a column, for an upsert or an update to assign to that
	// column. Evaluating it notes the column's value in a numbered place, and adds one to a count.
	Note func(column string, place int) string
	// Recall returns a query for what has been noted, with a column for each place. It has no row if nothing was.
	Recall func(columns []string) string
	// CountNotes is a query for the count.
	CountNotes string
	// LastID is an expression for the id that the last INSERT generated, and IDStep a query for the
	// distance between two such ids.
	LastID, IDStep string
}
