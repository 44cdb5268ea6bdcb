package driver

import "context"

// This file has the abilities that a driver may lack. Callers ask for them with [As].

// Debezium is a driver that can prepare the tables for Debezium's connector.
type Debezium interface {
	// SetDebezium adds or removes what the connector needs. It is safe to repeat.
	SetDebezium(ctx context.Context, enabled bool) error
}

// Importer is a driver that can take over the rows of another outbox's table.
type Importer interface {
	// Import moves the unpublished rows of that table into this outbox, as store.Store.Import describes.
	// After an error, the result says how far it got.
	Import(ctx context.Context, options ImportOptions) (ImportResult, error)
}

// ImportOptions say which rows to import, and how to read them. The fields are described in
// store.ImportOptions, and must match its own, since package store converts one type to the other.
type ImportOptions struct {
	Table, PendingColumn         string
	PendingValues                []string
	PendingIf                    map[string][]string
	All                          bool
	Columns                      map[string]string
	Ignore                       []string
	OrderBy                      string
	OutOfOrder, TakeOver, DryRun bool
	Progress                     func(done, total int)
}

// ImportResult is what an import found and moved. The fields are described in store.ImportResult,
// and must match its own, since package store converts one type to the other.
type ImportResult struct {
	Table                              string
	Matched, Moved                     int
	Columns                            map[string]string
	OrderBy                            string
	Statuses                           map[string]int
	NewIDs, RespelledIDs, WithoutTopic int
	TimeZone                           string
}
