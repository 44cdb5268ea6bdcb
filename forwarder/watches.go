package forwarder

// A relay of many tenants has no session with one that sleeps. So that the tenant's status report can still list the
// relay, and say why it cannot join, the relay keeps a row in each tenant's tables: a watch. Delivery does not depend on it.

import (
	"context"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// A watch lasts for watchLease, and is renewed every watchInterval.
	watchLease    = time.Minute
	watchInterval = 25 * time.Second
)

// watch is the latest try to write a tenant's watch.
type watch struct {
	triedAt    time.Time
	trouble    string
	wasRefused bool
}

// needsWriting is true of a refused watch only once the tenant has no trouble, as after it has been given its grants.
func (w watch) needsWriting(trouble string) bool {
	return time.Since(w.triedAt) >= watchInterval || trouble != w.trouble || w.wasRefused && trouble == ""
}

// renewWatches writes the watches that are new, old or outdated.
func (r *tenantRelay) renewWatches(ctx context.Context) error {
	due := slices.DeleteFunc(r.roster.all(), func(t *tenant) bool { return !t.watch.needsWriting(t.trouble()) })
	watched := watchedOf(due)
	refused, err := r.tenants.Watch(ctx, watched, r.watcher, watchLease)
	if err != nil {
		return err
	}
	for i, t := range due {
		t.watch = watch{triedAt: time.Now(), trouble: watched[i].Trouble, wasRefused: refused[i]}
	}
	return nil
}

func watchedOf(tenants []*tenant) (watched []driver.WatchedTenant) {
	for _, t := range tenants {
		watched = append(watched, driver.WatchedTenant{Schema: t.Schema, Trouble: t.trouble()})
	}
	return watched
}
