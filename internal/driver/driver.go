package driver

import (
	"context"
	"time"

	"github.com/outbox/outbox/doctor/finding"
)

// Driver is a store's inner side.
type Driver interface {
	Source
	// Intake is for an inbox.
	Inbox(consumer string) Inbox
	// Ledger is for an ORM plugin.
	Receipts() Receipts
	Dialect() Dialect
	// Diagnose checks the database's side of the outbox, and changes nothing. A transaction
	// counts as old once it has been open for oldAfter.
	Diagnose(ctx context.Context, oldAfter time.Duration) []finding.Finding
}

// Of returns the inner side of a *store.Store.
func Of(store interface{ Source() Source }) Driver {
	return store.Source().(Driver)
}
