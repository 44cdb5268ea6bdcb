package forwarder

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/outbox/outbox/internal/driver"
)

// roster is the tenants (outboxes in schemas of their own) that one relay serves. It passes each of the database's
// notifications to the tenant that it is for. It is safe for concurrent use.
type roster struct {
	// sweepNow is raised when the schemas should be listed, and their tables looked at for work, at once.
	// That is a sweep, which otherwise comes every few seconds.
	sweepNow signal
	// isDeaf is set while no notifications come.
	isDeaf atomic.Bool

	mu       sync.Mutex
	bySchema map[string]*tenant
	// byID finds a tenant by the id in a notification. The entry is nil for an id that was heard and is no tenant's, such
	// as that of an outbox whose schema does not match. Only its first notification asks for a sweep.
	byID map[string]*tenant
}

func newRoster() *roster {
	return &roster{sweepNow: newSignal(), bySchema: map[string]*tenant{}, byID: map[string]*tenant{}}
}

// update makes the roster match a list of schemas. It calls start for each new tenant.
// It leaves out a schema that has no outbox. A schema that has new tables counts as a new tenant.
func (r *roster) update(found []driver.Tenant, start func(driver.Tenant) *tenant) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isFound := map[driver.Tenant]bool{}
	for _, t := range found {
		isFound[t] = true
	}
	for schema, t := range r.bySchema {
		if !isFound[t.Tenant] {
			t.retire()
			delete(r.bySchema, schema)
			delete(r.byID, t.EventsID)
			delete(r.byID, t.ScheduledID)
		}
	}
	for _, listed := range found {
		if r.bySchema[listed.Schema] != nil || listed.EventsID == "" {
			continue
		}
		t := start(listed)
		if r.isDeaf.Load() {
			t.listener.goDeaf()
		}
		r.bySchema[t.Schema], r.byID[t.EventsID], r.byID[t.ScheduledID] = t, t, t
	}
}

func (r *roster) all() []*tenant {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.bySchema))
}

// sleeping returns the schemas of the tenants that have no relay running.
func (r *roster) sleeping() (schemas []string) {
	for _, t := range r.all() {
		if !t.isAwake.Load() {
			schemas = append(schemas, t.Schema)
		}
	}
	return schemas
}

// wake has a relay run for each of some of the roster's schemas.
func (r *roster) wake(schemas []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, schema := range schemas {
		r.bySchema[schema].alarm.raise()
	}
}

// hear takes in the id of a notification, or "" when listening has begun.
func (r *roster) hear(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch t, isKnown := r.byID[id]; {
	case id == "":
		r.isDeaf.Store(false)
		for _, t := range r.bySchema {
			t.listener.announce(outlook{})
			t.listener.scheduled.raise()
		}
		r.sweepNow.raise()
	case !isKnown:
		r.byID[id] = nil
		r.sweepNow.raise()
	case t == nil:
	case id == t.ScheduledID:
		t.listener.scheduled.raise()
		t.alarm.raise()
	default:
		t.listener.announce(outlook{})
		t.alarm.raise()
	}
}

// goDeaf notes that no notifications come, until listening begins again.
func (r *roster) goDeaf() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isDeaf.Store(true)
	for _, t := range r.bySchema {
		t.listener.goDeaf()
	}
	r.sweepNow.raise()
}
