// Package driver is the contract between the outbox and a database. Package store checks its callers' input and
// calls a [Driver]. The forwarder, the inbox, the GORM plugin and the doctor each use one of the driver's roles,
// the smaller interfaces that it is made of. Package drivertest has the suite that every driver must pass.
//
// The contract uses these terms:
//
//   - A relay is a running forwarder. It publishes events to a broker.
//   - An event is pending from its commit until a relay acknowledges it, which the relay does once
//     the broker has confirmed storing it. The event then moves to history.
//   - Its sequence is a number that the database draws when the event is written. Transactions commit
//     in another order than they draw, so a lower number can become visible after a higher one.
//   - Its key is its topic and aggregate id. A key's events are published in the order of their sequences.
//   - Each key belongs to one of 64 shards, and a relay publishes only the shards on which it has a lease:
//     a claim that ends unless the relay keeps renewing it.
//   - A floor is a sequence at or below which no further event can appear, unless a read
//     says that the floor must go back. A relay's scans start there.
//   - A hold hides a key from those scans, while the key waits for a retry or behind a dead letter.
//   - A dead letter is an event that is tried no more, until an operator retries or discards it.
//   - A scheduled event waits apart from the others until it is due, and only then becomes pending.
//   - A consumer's inbox records the messages that it has received. A message that cannot be handled
//     yet is parked: stored in the inbox, so that the broker can go on to other keys.
package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/doctor/finding"
)

// Driver is one outbox's tables in one database. It is safe for concurrent use.
//
// An ability that only some databases have, such as [Importer], is not a part of it. Ask for one with [As].
type Driver interface {
	Schema
	Writer
	Receipts
	Scheduling
	Source
	Inspector
	DeadLetters
	History
	Eraser
	Consumers
}

// Schema is the role that creates and checks the tables.
type Schema interface {
	// Migrate creates or upgrades the tables. Several processes may call it at once, and it does
	// nothing if the tables are up to date.
	Migrate(ctx context.Context) error
	// CheckSchema returns nil if this release can use the tables. If it cannot, the error matches
	// outbox.ErrSchemaMissing, outbox.ErrSchemaTooNew or outbox.ErrSchemaConflict.
	CheckSchema(ctx context.Context) error
	// Diagnose checks the tables, grants and settings that delivery rests on, and changes nothing.
	// It reports transactions that have been open for longer than oldAfter.
	Diagnose(ctx context.Context, oldAfter time.Duration) []finding.Finding
}

// Of returns the driver of a *store.Store. The store hands it out as a [Source], so that
// the other roles stay out of its public API.
func Of[S Source](store interface{ Source() S }) Driver {
	return Source(store.Source()).(Driver)
}

// As returns the driver as Able, the interface of an ability that only the PostgreSQL driver has, such as
// [Importer]. For another database the error names the ability, and matches [errors.ErrUnsupported].
func As[Able any](database Driver, ability string) (Able, error) {
	able, isAble := database.(Able)
	if !isAble {
		return able, NeedsPostgreSQL(ability, database.Dialect().Name)
	}
	return able, nil
}

// NeedsPostgreSQL returns the error for an ability that the database of a dialect lacks.
func NeedsPostgreSQL(ability, dialect string) error {
	return fmt.Errorf("outbox: %s needs PostgreSQL, and this store is on %s: %w", ability, dialect, errors.ErrUnsupported)
}
