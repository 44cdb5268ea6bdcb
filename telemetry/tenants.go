package telemetry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/store"
)

const (
	// tenantsAtOnce leaves most of a relay's connections to the relay.
	tenantsAtOnce = 2
	// tenantTimeout keeps a tenant whose tables are locked from costing the others their gauges.
	tenantTimeout = 2 * time.Second
)

// ObserveTenants is [ObserveBacklogWith] for every tenant, whose schema is in the attribute outbox.tenant. Each collection
// reads each tenant's status. If that fails, the tenant has only the gauge
// outbox.tenant.unreadable, at 1, and OpenTelemetry's error handler is told why.
func ObserveTenants(tenants *store.Tenants, provider metric.MeterProvider, options BacklogOptions) (metric.Registration, error) {
	meter := provider.Meter(instrumentation)
	g, err := newGauges(meter)
	if err != nil {
		return nil, err
	}
	unreadable, err := meter.Float64ObservableGauge("outbox.tenant.unreadable", metric.WithUnit("{tenant}"),
		metric.WithDescription("1 while a tenant's status cannot be read."))
	if err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		defer cancel()
		stores, err := tenants.Stores(ctx)
		var reading errgroup.Group
		reading.SetLimit(tenantsAtOnce)
		var observing sync.Mutex
		for _, events := range stores {
			reading.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, tenantTimeout)
				defer cancel()
				tenant := tenantObserver{observer, &observing, events.Config().Schema}
				err := g.observe(ctx, tenant, events, options)
				tenant.ObserveFloat64(unreadable, oneIf(err != nil))
				if err != nil {
					return fmt.Errorf("tenant %q: %w", tenant.schema, err)
				}
				return nil
			})
		}
		if err := reading.Wait(); err != nil {
			otel.Handle(err)
		}
		return err
	}, append(g.all, unreadable)...)
}

// tenantObserver adds a tenant's attribute to each observation. Several may be in use at once, on one observer.
type tenantObserver struct {
	metric.Observer
	mu     *sync.Mutex
	schema string
}

func (t tenantObserver) ObserveFloat64(gauge metric.Float64Observable, value float64, options ...metric.ObserveOption) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tenant := metric.WithAttributes(attribute.String("outbox.tenant", t.schema))
	t.Observer.ObserveFloat64(gauge, value, append(options, tenant)...)
}
