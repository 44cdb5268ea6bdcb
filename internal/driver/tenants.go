package driver

import (
	"context"
	"time"

	"github.com/google/uuid"
)

// A tenant is one of many outboxes that have the same table prefix, each in a schema of its own in one database. A
// session for each would cost too much while they are idle. So a relay of tenants has a session only with those that have
// work, and watches the others together, with one listening connection and a query for several at a time.

// MultiTenant is a driver that can reach the outboxes in the database's other schemas. Ask for it with [As].
type MultiTenant interface {
	// Tenants returns the schemas that match any pattern, in which * stands for any text. It does not touch the database.
	Tenants(patterns []string) Tenants
}

// Tenants is a set of schemas that changes over time. It is safe for concurrent use.
type Tenants interface {
	// List returns the matching schemas, by name.
	List(ctx context.Context) ([]Tenant, error)
	// Driver returns a schema's outbox, on the same connections. Its Overview waits only briefly for a lock.
	Driver(schema string) Driver
	// Source returns a schema's outbox for a relay. Its calls take only a few of the shared connections at once, wait
	// only briefly for a lock, and keep nothing on a connection. Its Prune refuses a schema that Join would.
	Source(schema string) Source
	// WithWork returns those of the schemas that have a pending event, or a scheduled one that is due within
	// [ScheduleHorizon]. It also returns those whose tables it cannot read, so that joining them finds out why.
	WithWork(ctx context.Context, schemas []string) ([]string, error)
	// Watch records in each schema that a relay is watching it, for a lease. [Inspector.Overview] lists a watcher that has
	// no session as an idle relay. A lease of 0 ends that. It reports which of the schemas' tables it could not write.
	Watch(ctx context.Context, schemas []WatchedTenant, watcher Watcher, lease time.Duration) (refused []bool, _ error)
	// Listen is [Source.Listen] for all the schemas, and possibly others. It calls notified with "" once it is
	// listening, and then with a [Tenant.EventsID] or a [Tenant.ScheduledID] for each notification.
	Listen(ctx context.Context, notified func(id string)) error
}

// Tenant is a schema that may have an outbox.
type Tenant struct {
	Schema string
	// EventsID and ScheduledID identify the two tables that send notifications. They change
	// if the schema is dropped and made again, and are empty while it has no such table.
	EventsID, ScheduledID string
}

// Watcher describes a relay of tenants.
type Watcher struct {
	Token uuid.UUID
	Name  string
	Setup RelaySetup
}

// WatchedTenant is a schema, with why the relay cannot join its outbox, if it cannot.
type WatchedTenant struct{ Schema, Trouble string }

// IdleSource is the [LiveRelay.Source] of a watcher that has no session.
const IdleSource = "idle"
