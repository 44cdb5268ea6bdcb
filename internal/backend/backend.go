// Package backend is what this module's own packages need of a store, beyond its API.
// It names no database, so that a store on another one can be added.
package backend

import (
	"context"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/intake"
	"github.com/outbox/outbox/internal/ledger"
	"github.com/outbox/outbox/internal/source"
)

// Backend is a store's inner side.
type Backend interface {
	source.Source
	// Intake is for an inbox.
	Intake(consumer string) intake.Intake
	// Ledger is for an ORM plugin.
	Ledger() ledger.Ledger
	// Diagnose checks the database's side of the outbox, and changes nothing. A transaction
	// counts as old once it has been open for oldAfter.
	Diagnose(ctx context.Context, oldAfter time.Duration) []finding.Finding
}

// Of returns the inner side of a *store.Store.
func Of(store interface{ Source() source.Source }) Backend {
	return store.Source().(Backend)
}
