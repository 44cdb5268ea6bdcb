package console

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/internal/support/parallel"
	"github.com/outbox/outbox/store"
)

// tenantDirectory has the readings of all tenants that visitors share.
type tenantDirectory struct {
	stores    shared[[]*store.Store]
	summaries shared[[]tenantRow]
}

type tenantRow struct {
	Name string
	// Worst is the most urgent finding that follows from the tenant's status.
	Worst         finding.Finding
	Pending, Dead int64
	PerSecond     float64
}

func newTenantDirectory(tenants *store.Tenants, oldAfter time.Duration) *tenantDirectory {
	d := &tenantDirectory{}
	d.stores.slot, d.stores.timeout = statusSlot, readTimeout
	d.stores.read = func(ctx context.Context, _ []*store.Store) ([]*store.Store, error) { return tenants.Stores(ctx) }
	d.summaries.slot, d.summaries.timeout = statusSlot, 2*time.Minute
	d.summaries.read = func(ctx context.Context, _ []tenantRow) ([]tenantRow, error) {
		stores, err := d.list(ctx)
		rows := parallel.Map(stores, func(events *store.Store) tenantRow { return summarize(ctx, events, oldAfter) })
		slices.SortStableFunc(rows, func(a, b tenantRow) int { return byUrgency(a.Worst.Level, b.Worst.Level) })
		return rows, err
	}
	return d
}

func (d *tenantDirectory) list(ctx context.Context) ([]*store.Store, error) {
	listed := d.stores.get(ctx)
	return listed.value, cmp.Or(listed.err, ctx.Err())
}

func (d *tenantDirectory) find(ctx context.Context, schema string) (*store.Store, error) {
	stores, err := d.list(ctx)
	if i := slices.IndexFunc(stores, func(s *store.Store) bool { return s.Config().Schema == schema }); i >= 0 {
		return stores[i], nil
	}
	return nil, cmp.Or(err, notFound("There is no such tenant", "Pick one from the list of all tenants."))
}

func summarize(ctx context.Context, events *store.Store, oldAfter time.Duration) tenantRow {
	config := events.Config()
	status, err := events.Status(ctx)
	if err != nil {
		return tenantRow{Name: config.Schema, Worst: finding.Finding{Level: finding.Problem, Summary: errorText(err)}}
	}
	findings := slices.Concat(health.CheckDelivery(status, config, oldAfter),
		health.CheckConsumers(ctx, status.Subscriptions, config, nil, oldAfter))
	total := withSample(nil, status.Topics)[0].total()
	return tenantRow{
		Name: config.Schema, Pending: int64(total.pending), PerSecond: total.perSecond,
		Dead:  snapshot{Status: status}.deadLetters(),
		Worst: slices.MinFunc(findings, func(a, b finding.Finding) int { return byUrgency(a.Level, b.Level) }),
	}
}

type tenantsPage struct {
	At              time.Time
	IsStale         bool
	Outage, Search  string
	Rows            []tenantRow
	Total, Troubled int64
	// More is how many tenants that match are left out.
	More int64
}

// tenantList is every page while no tenant is chosen. Its search takes a part of a tenant's name, or an event's id.
func (v *visit) tenantList(ctx context.Context) error {
	search := strings.TrimSpace(v.query.Get("q"))
	if id, err := uuid.Parse(search); err == nil {
		return v.findAmongTenants(ctx, id)
	}
	ctx, cancel := context.WithTimeout(ctx, brief)
	defer cancel()
	summaries := v.tenants.summaries.get(ctx)
	body := tenantsPage{At: summaries.at, IsStale: !summaries.isRecent(), Search: search, Total: int64(len(summaries.value))}
	if summaries.err != nil {
		body.Outage = errorText(summaries.err)
	}
	for _, row := range summaries.value {
		if row.Worst.Level != finding.OK {
			body.Troubled++
		}
		switch {
		case !strings.Contains(strings.ToLower(row.Name), strings.ToLower(search)):
		case len(body.Rows) < mostRows:
			body.Rows = append(body.Rows, row)
		default:
			body.More++
		}
	}
	return render(v, view{template: "tenants", title: "Tenants", isLive: true}, body)
}

func (v *visit) findAmongTenants(ctx context.Context, id uuid.UUID) error {
	stores, err := v.tenants.list(ctx)
	if err != nil {
		return err
	}
	// A tenant that cannot be read counts as not having it. The list of tenants says what is wrong with those.
	hasEvent := parallel.Map(stores, func(events *store.Store) bool {
		found, _ := events.Events(ctx, store.Query{Filter: store.Filter{IDs: []uuid.UUID{id}}, Limit: 1})
		return len(found) > 0
	})
	if i := slices.Index(hasEvent, true); i >= 0 {
		v.tenant = stores[i].Config().Schema
		return v.redirect(v.eventLink(id))
	}
	return cmp.Or(ctx.Err(), notFound("No tenant that can be read has this event",
		"It may have been pruned from history. The list of tenants shows any that cannot be read."))
}
