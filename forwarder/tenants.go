package forwarder

// How one relay serves many tenants.
//
// A tenant is an outbox in a schema of its own. While it has work it is awake: an ordinary relay runs for it, with a session
// and leases in its tables, so every promise holds as it does for a single outbox. Without work it sleeps, and has
// no session and no query of its own.
//
// A notification wakes a tenant. So does the sweep, which every few seconds lists the schemas and asks which of the
// sleeping tenants have work. The sweep finds what sent no notification, such as a retried dead letter or a scheduled
// event that is about to come due, so a notification that is missed costs only time.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

const (
	// sweepInterval is within [driver.ScheduleHorizon], so that a tenant is awake when its scheduled event comes due.
	sweepInterval = driver.ScheduleHorizon - 2*time.Second
	// sweepRestFactor makes the pause after a sweep this many times its length, if that is within sweepInterval.
	sweepRestFactor = 4
	// maxTenantPruneInterval is the longest pause between two rounds of deleting every tenant's old history.
	maxTenantPruneInterval = 5 * time.Minute
)

// likeTenantPlaceholder finds a misspelt {tenant}, which would send all tenants' events to the same topics.
var likeTenantPlaceholder = regexp.MustCompile(`(?i)\{\s*(tenant|schema)\w*\s*\}|\{\}`)

// Tenants is where the events of many outboxes come from: a *store.Tenants.
type Tenants interface {
	Sources() driver.Tenants
}

// TenantForwarder moves the events of many tenants, each with an outbox in its own schema, to one transport.
type TenantForwarder struct {
	tenants driver.Tenants
	// common has no source. Each tenant's forwarder starts as a copy of it.
	common *Forwarder
	// lastSwept is when a sweep last succeeded, for Ready to check. It is nil unless Run is running.
	lastSwept atomic.Pointer[time.Time]
}

// NewForTenants returns a forwarder for every schema of tenants, which share its pool, one listening connection, the
// transport and [Config.MaxBufferBytes]. Each message has the header [outbox.HeaderTenant], and "{tenant}" in
// [Config.TopicPrefix] stands for the schema's name. It touches neither the database nor the broker.
func NewForTenants(tenants Tenants, transport transports.Transport, config Config) (*TenantForwarder, error) {
	if tenants == nil || transport == nil {
		return nil, errors.New("outbox: a forwarder needs tenants and a transport")
	}
	fixedText := strings.ReplaceAll(config.TopicPrefix, routes.TenantPlaceholder, "")
	if mistyped := likeTenantPlaceholder.FindString(fixedText); mistyped != "" {
		return nil, fmt.Errorf("outbox: the topic prefix has %q; for the tenant's schema, write {tenant}", mistyped)
	}
	common, err := newForwarder(nil, transport, config)
	if err != nil {
		return nil, err
	}
	return &TenantForwarder{tenants: tenants.Sources(), common: common}, nil
}

// Ready is [Forwarder.Ready]. Trouble with the tables of some tenants does not count.
func (f *TenantForwarder) Ready(ctx context.Context) error {
	if swept := f.lastSwept.Load(); swept == nil || time.Since(*swept) > watchLease {
		return errors.New("outbox: the relay is not watching its tenants; it is not running, or cannot use the database")
	}
	return f.common.pingBroker(ctx)
}

// Run forwards events until ctx ends, and stops as [Forwarder.Run] does. It finds new and dropped schemas as it runs.
// Whatever is wrong with one tenant, such as a missing migration, is logged and tried again while the others go on.
func (f *TenantForwarder) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	grace, endGrace := f.common.graceAfter(ctx)
	defer endGrace()
	deadLetters, finishCallbacks := f.common.startCallbacks(grace)
	defer finishCallbacks()

	r := &tenantRelay{
		TenantForwarder: f, roster: newRoster(), deadLetters: deadLetters, budget: &budget{limit: f.common.config.MaxBufferBytes},
		watcher: driver.Watcher{Token: uuid.New(), Name: f.common.config.Name, Setup: f.common.setup},
	}
	r.running.Go(func() {
		f.common.keepListening(ctx, r.roster.goDeaf, func(works func()) error {
			return f.tenants.Listen(ctx, func(id string) {
				works()
				r.roster.hear(id)
			})
		})
	})
	if f.common.config.Retention != KeepForever {
		r.running.Go(func() { r.prune(ctx) })
	}
	err := r.keepSweeping(ctx)
	f.lastSwept.Store(nil)
	stop()
	r.running.Wait()
	// If this fails, status reports list the relay until its lease as a watcher ends.
	_, _ = f.tenants.Watch(grace, watchedOf(r.roster.all()), r.watcher, 0)
	return err
}

// tenantRelay is one call of [TenantForwarder.Run].
type tenantRelay struct {
	*TenantForwarder
	roster      *roster
	budget      *budget
	watcher     driver.Watcher
	deadLetters chan<- DeadLetter
	running     sync.WaitGroup

	// listed is the schemas that the log has told of. Only the goroutine that sweeps uses it.
	listed map[driver.Tenant]bool
}

// keepSweeping returns nil when ctx ends, or an error that waiting cannot mend.
func (r *tenantRelay) keepSweeping(ctx context.Context) error {
	for failures := 0; retry.Sleep(ctx, retry.OutageDelay(failures)); {
		began := time.Now()
		if err := call(ctx, func(bounded context.Context) error { return r.sweep(ctx, bounded) }); isFatal(err) {
			return err
		} else if err != nil {
			if failures++; ctx.Err() == nil {
				r.common.log.database.Failed(err)
			}
			continue
		}
		failures = 0
		r.common.log.database.Recovered()
		swept := time.Now()
		r.lastSwept.Store(&swept)
		retry.Sleep(ctx, min(sweepRestFactor*swept.Sub(began), sweepInterval))
		pause := sweepInterval
		if r.roster.isDeaf.Load() {
			pause = min(r.common.config.PollInterval, pause)
		}
		r.common.env.await(ctx.Done(), began.Add(pause), r.roster.sweepNow, nil)
	}
	return nil
}

// sweep brings the roster up to date, and wakes the tenants that have work. New tenants are served until lifetime ends.
func (r *tenantRelay) sweep(lifetime, ctx context.Context) error {
	found, err := r.tenants.List(ctx)
	if err != nil {
		return err
	}
	r.logChanges(found)
	r.roster.update(found, func(t driver.Tenant) *tenant { return r.startTenant(lifetime, t) })
	busy, err := r.tenants.WithWork(ctx, r.roster.sleeping())
	r.roster.wake(busy)
	if err != nil {
		return err
	}
	return r.renewWatches(ctx)
}

// logChanges says how many tenants there are whenever that has changed. It names each schema that has no
// outbox, once, and after the first list each tenant that comes or goes.
func (r *tenantRelay) logChanges(found []driver.Tenant) {
	logger, listed, served := r.common.config.Logger, map[driver.Tenant]bool{}, 0
	isFirst := r.listed == nil
	for _, t := range found {
		if listed[t] = true; t.EventsID != "" {
			served++
		}
		switch {
		case r.listed[t]:
		case t.EventsID == "":
			logger.Warn("outbox: a schema has no outbox yet; run `outbox migrate --schemas`", "tenant", t.Schema)
		case !isFirst:
			logger.Info("outbox: a tenant has come", "tenant", t.Schema)
		}
	}
	for t := range r.listed {
		if !listed[t] && t.EventsID != "" {
			logger.Info("outbox: a tenant's tables have gone or changed", "tenant", t.Schema)
		}
	}
	switch hasChanged := isFirst || !maps.Equal(listed, r.listed); {
	case hasChanged && len(found) == 0:
		logger.Warn("outbox: no schema matches yet; in a pattern, letter case matters and only * is special")
	case hasChanged:
		logger.Info("outbox: relaying", "tenants", served)
	}
	r.listed = listed
}

// prune deletes each tenant's old history at intervals, until ctx ends.
func (r *tenantRelay) prune(ctx context.Context) {
	for retry.Sleep(ctx, min(r.common.config.historyAge()/4, maxTenantPruneInterval)) {
		var lastFailure error
		for _, t := range r.roster.all() {
			if err := t.forwarder.pruneOnce(ctx); err != nil {
				lastFailure = fmt.Errorf("tenant %q: %w", t.Schema, err)
			}
		}
		r.common.logPruning(ctx, lastFailure)
	}
}
