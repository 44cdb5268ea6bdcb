// Package drivertest is the suite that every driver must pass. It checks the contract of package driver on
// a real database, through that contract, database/sql's transactions and a little standard SQL.
// A driver's own tests call it:
//
//	drivertest.Run(t, func(tb testing.TB) drivertest.Database {
//		db := ... // Open a new, empty database, which lasts as long as tb.
//		return drivertest.Database{Driver: ..., WithLockKeys: ..., DB: db}
//	})
//
// What is particular to one database, such as its restarts, grants and query plans, belongs in those tests.
package drivertest

import (
	"database/sql"
	"slices"
	"testing"

	"github.com/outbox/outbox/internal/driver"
)

// Database is a driver on a database that has no tables yet. It uses the default table prefix.
type Database struct {
	Driver driver.Driver
	// WithLockKeys is a driver on the same tables that was made with store.Config.LockKeys, so its
	// enqueues lock their aggregate ids.
	WithLockKeys driver.Driver
	// DB is for the application's transactions, of which several are open at once.
	DB *sql.DB
	// HasNoFloor is set if the driver cannot learn which writers are open, and so must leave every floor at 0.
	HasNoFloor bool
}

// check is one of the suite's tests.
type check struct {
	name string
	run  func(*fixture)
}

var checks = slices.Concat(
	writerChecks, scanChecks, listenChecks, sessionChecks, holdChecks,
	scheduledChecks, operatorChecks, walkChecks, historyChecks, eraseChecks, inboxChecks, subscriptionChecks)

// overlapChecks have several transactions write at once, which a database with one writer cannot.
var overlapChecks = []check{
	{"with key locks, a key is in the order of its commits", checkKeyLocks},
	{"the floor loses no late commit", checkLateCommit},
	{"the floor moves though some writer is always open", checkFloorMoves},
	{"a locked row holds up no other acknowledgement", checkLockedRow},
	{"an erase counts the rows that are locked", checkEraseLocked},
	{"an open cancel keeps its event back, and no other", checkOpenCancel},
	{"a cancel that waits for a replacement cancels that", checkCancelOfReplacement},
	{"of racing claims, one wins", checkRacingClaims},
	{"a parked message has one handler at a time", checkUnparkInHand},
}

// Run runs each check as a parallel subtest, on a database of its own that open provides.
func Run(t *testing.T, open func(testing.TB) Database) {
	t.Run("the schema is missing until it is migrated", func(t *testing.T) {
		t.Parallel()
		checkMigration(t, open(t).Driver)
	})
	suited := checks
	if !open(t).Driver.Dialect().HasOneWriter {
		suited = slices.Concat(checks, overlapChecks)
	}
	for _, c := range suited {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			c.run(newFixture(t, open(t)))
		})
	}
}
