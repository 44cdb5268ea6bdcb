package forwarder

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

const (
	// tenantLinger is how long a tenant stays awake at least, after its last notification.
	tenantLinger = time.Second
	// maxBrokenTenantPause is the longest wait before a tenant whose tables are unusable is tried again.
	maxBrokenTenantPause = 30 * time.Second
)

// tenant is one of the outboxes that a [TenantForwarder] serves. It is awake, and has a relay running, while it has work.
type tenant struct {
	driver.Tenant
	forwarder *Forwarder
	// listener passes the tenant's notifications to its relay.
	listener *listener
	// alarm is raised when the tenant may have work. It ends a sleep, and puts the next one off.
	alarm   signal
	isAwake atomic.Bool
	// retire stops the tenant for good.
	retire context.CancelFunc
	// watch is used only by the goroutine that lists the schemas.
	watch watch
}

// startTenant starts the goroutine that serves a tenant until ctx ends or the tenant is retired.
func (r *tenantRelay) startTenant(ctx context.Context, found driver.Tenant) *tenant {
	config, setup := r.common.config, r.common.setup.ForTenant(found.Schema)
	config.Logger, config.TopicPrefix = config.Logger.With("tenant", found.Schema), setup.TopicPrefix
	config.MaxBufferBytes /= tenantBufferParts
	t := &tenant{Tenant: found, listener: newListener(), alarm: newSignal(), forwarder: &Forwarder{
		source: r.tenants.Source(found.Schema), transport: r.common.transport, config: config, setup: setup,
		log: newRelayLog(config.Logger, len(r.common.parts.all)), telemetry: r.common.telemetry, env: r.common.env,
		parts: r.common.parts, sizes: r.common.sizes, tenant: found.Schema, budget: r.budget,
	}}
	ctx, t.retire = context.WithCancel(ctx)
	r.running.Go(func() { r.serve(ctx, t) })
	return t
}

// serve runs a relay for the tenant each time that its alarm is raised, until ctx ends.
func (r *tenantRelay) serve(ctx context.Context, t *tenant) {
	failures := 0
	for t.forwarder.env.await(ctx.Done(), time.Time{}, t.alarm, nil) != nil && ctx.Err() == nil {
		t.isAwake.Store(true)
		awake, fallAsleep := context.WithCancel(ctx)
		r.running.Go(func() {
			r.awaitNoWork(awake, t)
			fallAsleep()
		})
		grace, endGrace := t.forwarder.graceAfter(awake)
		err := t.forwarder.relay(awake, grace, t.listener, r.deadLetters)
		fallAsleep()
		endGrace()
		if err == nil {
			failures = 0
			t.forwarder.log.tables.Recovered()
		} else {
			failures++
			t.forwarder.log.tables.Failed(err)
			retry.Sleep(ctx, retry.Delay(failures, time.Second, maxBrokenTenantPause))
			t.alarm.raise()
		}
		t.isAwake.Store(false)
	}
}

// awaitNoWork returns when ctx ends, or once the tenant has had no notification for a while and its tables show no work.
// An event that is committed after that look raises the alarm, which wakes the tenant again.
func (r *tenantRelay) awaitNoWork(ctx context.Context, t *tenant) {
	for pause := tenantLinger; retry.Sleep(ctx, pause); {
		if t.alarm.take() {
			pause = tenantLinger
			continue
		}
		pause = min(2*pause, sweepInterval) // A tenant whose events are stuck must not cost a look every second.
		busy, err := query(ctx, func(ctx context.Context) ([]string, error) {
			return r.tenants.WithWork(ctx, []string{t.Schema})
		})
		if err == nil && len(busy) == 0 {
			return
		}
	}
}

// trouble returns why the tenant's relay cannot join, or "".
func (t *tenant) trouble() string {
	if failure := t.forwarder.joinFailure.Load(); failure != nil && t.isAwake.Load() {
		return *failure
	}
	return ""
}
