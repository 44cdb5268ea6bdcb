package driver

// Dialect is the SQL that the GORM plugin adds to a user's own statements, to learn what they
// wrote. The plugin adds a RETURNING clause whatever the dialect, and takes its rows to come in the order of
// insertion, as in PostgreSQL and SQLite. With the zero Dialect it adds nothing else.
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
}
