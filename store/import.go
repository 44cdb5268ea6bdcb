package store

import (
	"context"
	"errors"

	"github.com/outbox/outbox/internal/driver"
)

// ImportOptions say which rows of another outbox's table to move, and how to read them.
//
// Columns match in any case style: created_at finds "createdAt". Wherever an old column is read, COLUMN.KEY.KEY
// reads a value inside its JSON instead. Such keys are spelled exactly, in double quotes if they have a dot.
type ImportOptions struct {
	// Table is the old table, as written in SQL: outbox, legacy.outbox or "Outbox".
	Table string
	// PendingColumn is the old column that shows which rows are unpublished: those in which it has one
	// of PendingValues, in any letter case, or, if PendingValues is empty, those in which it is null.
	// The value "null" also matches null. Set All instead if every row is unpublished.
	PendingColumn string
	PendingValues []string
	// PendingIf is for a test of several columns. Each entry is a column and its values, read as the
	// two fields above are, and a row is unpublished if all of them hold.
	PendingIf map[string][]string
	All       bool
	// Columns maps a column that writers fill in this outbox, or "header.NAME", to the old column that supplies its
	// value. An old column needs no entry if it has the same name, or the name that Debezium's outbox table uses.
	Columns map[string]string
	// Ignore lists old columns whose values may be lost. Any other that is not carried
	// over is an error, apart from usual bookkeeping such as status and attempts.
	Ignore []string
	// OrderBy is the old column that gives the events' order. The default is an integer column named sequence, seq or id;
	// else a serial column; else the time of creation, even if Ignore lists its column; else the order of writing.
	OrderBy string
	// OutOfOrder allows two cases that are refused because they can reorder events: old rows whose topic
	// and aggregate id already have events in this outbox, and rows whose order is unknown.
	OutOfOrder bool
	// TakeOver is for an old table that has the name that this outbox's events table needs. One transaction adds "_old" to the
	// old table's name, creates the outbox's tables, grants the old table's writers the right to enqueue, and moves the rows.
	TakeOver bool
	// DryRun changes nothing. It works out the columns, counts the rows, and fails if one could not be moved.
	DryRun bool
	// Progress, if set, is called after each step.
	Progress func(done, total int)
}

// ImportResult is what [Store.Import] found and did.
type ImportResult struct {
	// Table is the old table's name after the import, which TakeOver changes.
	Table   string `json:"table"`
	Matched int    `json:"matched"`
	Moved   int    `json:"moved"`
	// Columns and OrderBy are the options with their defaults filled in.
	Columns map[string]string `json:"columns"`
	OrderBy string            `json:"order_by"`
	// Statuses counts the old rows, from before the move, by their values in the columns that
	// PendingValues and PendingIf test. It has only the ten commonest combinations of values.
	Statuses map[string]int `json:"statuses,omitempty"`
	// NewIDs counts the matched rows whose id is missing or no UUID, and that get a new one.
	NewIDs int `json:"new_ids"`
	// RespelledIDs counts the matched rows whose UUID is spelled in another way than consumers will
	// see it, which is in lower case with hyphens.
	RespelledIDs int `json:"respelled_ids"`
	// WithoutTopic counts the matched rows with neither a topic nor an aggregate type, which go to [outbox.DefaultTopic].
	WithoutTopic int `json:"without_topic"`
	// TimeZone is the connection's time zone. It is set if the old times of creation may have no zone of
	// their own, and so are read in this one.
	TimeZone string `json:"time_zone,omitempty"`
}

// Import moves unpublished rows from another outbox's table in the same database, in
// order. Each step deletes rows there and enqueues them here in one transaction, so it
// can be interrupted and run again. Stop the old relay first.
//
// An id that is a UUID is kept. One that is replaced or respelled is counted in the result, and goes in the
// header imported_id. Every event gets the header imported_from. [Config.Validators] are not applied.
func (s *Store) Import(ctx context.Context, options ImportOptions) (ImportResult, error) {
	hasTest := options.PendingColumn != "" || len(options.PendingIf) > 0
	if options.All == hasTest || options.PendingColumn == "" && len(options.PendingValues) > 0 {
		return ImportResult{}, errors.New("outbox: say which rows are unpublished: " +
			"those with a column null, those with a value in it, or all")
	}
	db, err := driver.As[driver.Importer](s.db, "importing")
	if err != nil {
		return ImportResult{}, err
	}
	result, err := db.Import(ctx, driver.ImportOptions(options))
	return ImportResult(result), err
}
