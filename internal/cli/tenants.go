package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports/routing"
)

// This file has what the commands do differently under --schemas, when each matching schema is a tenant with its own outbox.

// tenantsAtOnce is how many tenants a command reads at the same time.
const tenantsAtOnce = 4

func schemasFlag() cli.Flag {
	return listFlag("schemas", "work on the outbox in every schema that matches `PATTERN`, such as 'tenant_*'")
}

func hasTenants(command *cli.Command) bool { return command.IsSet("schemas") }

// openTenants returns the tenants that --schemas names, on a store's connections.
func openTenants(command *cli.Command, events *store.Store) (*store.Tenants, error) {
	if command.String("schema") != "" {
		return nil, usagef("--schema and --schemas are both set, by flags or by variables; keep one")
	}
	tenants, err := events.Tenants(command.StringSlice("schemas")...)
	if err != nil {
		return nil, usagef("--schemas: %s", errorText(err))
	}
	return tenants, nil
}

// tenantStores returns a store for each schema that matches --schemas now, and fails if there is none.
func tenantStores(ctx context.Context, command *cli.Command, events *store.Store) ([]*store.Store, error) {
	tenants, err := openTenants(command, events)
	if err != nil {
		return nil, err
	}
	stores, err := tenants.Stores(ctx)
	if err == nil && len(stores) == 0 {
		return nil, fmt.Errorf("no schema matches %q; create the schemas first, and note that letter case matters "+
			"and only * is special", command.StringSlice("schemas"))
	}
	return stores, err
}

// forEachTenant returns what a function gives for each store, in their order.
func forEachTenant[T any](stores []*store.Store, read func(*store.Store) T) []T {
	results := make([]T, len(stores))
	var reading errgroup.Group
	reading.SetLimit(tenantsAtOnce)
	for i, events := range stores {
		reading.Go(func() error {
			results[i] = read(events)
			return nil
		})
	}
	_ = reading.Wait() // Any failure is a part of its result.
	return results
}

// forTenant returns the destination with a schema in the place of {tenant} in the topics' names, for a command that
// works out those names itself. The result shares d's brokers, and need not be closed.
func (d *destination) forTenant(schema string) (_ *destination, err error) {
	setup := driver.RelaySetup{TopicPrefix: d.prefix}
	for _, route := range d.routing.Routes {
		setup.Routes = append(setup.Routes, routes.Route(route))
	}
	if !setup.NamesTenants() {
		return d, nil
	}
	if schema == "" {
		return nil, usagef("the topics' names have %s in them; say which with --schema", routes.TenantPlaceholder)
	}
	setup = setup.ForTenant(schema)
	tenant := &destination{transport: d.transport, prefix: setup.TopicPrefix, urls: d.urls}
	for _, route := range setup.Routes {
		tenant.routing.Routes = append(tenant.routing.Routes, routing.Route(route))
	}
	if len(setup.Routes) > 0 {
		tenant.routing.Brokers = d.routing.Brokers
		tenant.transport, err = routing.New(tenant.routing)
	}
	return tenant, err
}

// migrateTenants goes on past a tenant that fails, so that one does not keep the others on the old version.
func migrateTenants(ctx context.Context, command *cli.Command, events *store.Store) error {
	stores, err := tenantStores(ctx, command, events)
	if err != nil {
		return err
	}
	var migrated int64
	for _, tenant := range stores {
		if err := tenant.Migrate(ctx); ctx.Err() != nil {
			return failedAfter(count(migrated, "schema")+" migrated", ctx.Err())
		} else if err != nil {
			fmt.Fprintln(command.Root().ErrWriter, printable(tenant.Config().Schema+": "+errorText(err)))
		} else {
			migrated++
		}
	}
	fmt.Fprintf(command.Root().Writer, "The outbox is at version %d or later in %s.\n",
		store.SchemaVersion, count(migrated, "schema"))
	if failed := int64(len(stores)) - migrated; failed > 0 {
		return fmt.Errorf("%s could not be migrated", count(failed, "schema"))
	}
	return nil
}

// tenantStatus is one tenant's status, or why it could not be read.
type tenantStatus struct {
	Schema string `json:"schema"`
	Error  string `json:"error,omitempty"`
	*store.Status
}

// tenantsStatus is the JSON form of `outbox status --schemas`.
type tenantsStatus struct {
	Tenants []tenantStatus `json:"tenants"`
}

func showTenantsStatus(ctx context.Context, command *cli.Command, events *store.Store) error {
	var unread int64
	err := showOrWatch(ctx, command, printTenantsStatus, func() (tenantsStatus, error) {
		stores, err := tenantStores(ctx, command, events)
		statuses := forEachTenant(stores, func(tenant *store.Store) tenantStatus {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout) // A tenant's tables may be locked.
			defer cancel()
			status, err := tenant.Status(ctx)
			if err != nil {
				return tenantStatus{Schema: tenant.Config().Schema, Error: errorText(err)}
			}
			return tenantStatus{Schema: tenant.Config().Schema, Status: &status}
		})
		unread = int64(len(slices.DeleteFunc(slices.Clone(statuses), func(t tenantStatus) bool { return t.Error == "" })))
		return tenantsStatus{statuses}, err
	})
	if err == nil && unread > 0 && !command.Bool("watch") {
		return fmt.Errorf("%s could not be read", count(unread, "tenant"))
	}
	return err
}

func printTenantsStatus(out io.Writer, all tenantsStatus) error {
	var notes []string
	hasUnserved := false
	const heading = "TENANT,PENDING,OLDEST,PER SECOND,DEAD,SCHEDULED,OVERDUE,PARKED,RELAYS"
	err := table(out, heading, all.Tenants, func(t tenantStatus) []any {
		if t.Status == nil {
			notes = append(notes, t.Schema+": "+t.Error)
			return append([]any{t.Schema}, slices.Repeat([]any{"?"}, strings.Count(heading, ","))...)
		}
		for _, trouble := range troubles(*t.Status) {
			notes = append(notes, t.Schema+": "+trouble)
		}
		hasUnserved = hasUnserved || len(t.Relays) == 0 && !t.Debezium
		return tenantCells(t)
	})
	if hasUnserved {
		notes = append(notes, "Nothing is being published for a tenant with 0 relays. Start one with `outbox relay --schemas`.")
	}
	printNotes(out, notes)
	return err
}

// tenantCells adds up a tenant's topics and consumers.
func tenantCells(t tenantStatus) []any {
	var sum store.TopicStatus
	for _, topic := range t.Topics {
		sum.Pending, sum.Dead, sum.PerSecond = sum.Pending+topic.Pending, sum.Dead+topic.Dead, sum.PerSecond+topic.PerSecond
		sum.Estimated, sum.OldestAgeSeconds = sum.Estimated || topic.Estimated, max(sum.OldestAgeSeconds, topic.OldestAgeSeconds)
	}
	var parked int64
	for _, consumer := range t.Consumers {
		parked += consumer.Dead + consumer.Waiting
	}
	return []any{
		t.Schema, countCell(sum.Pending, sum.Estimated), seconds(sum.OldestAgeSeconds), fmt.Sprintf("%.1f", sum.PerSecond),
		sum.Dead, countCell(t.Scheduled.Waiting, t.Scheduled.Estimated), t.Scheduled.Overdue, parked, len(t.Relays),
	}
}

// sharedFinding is one of the doctor's findings, with the tenants that it holds for. Without --schemas it has none.
type sharedFinding struct {
	finding.Finding
	Schemas []string `json:"schemas,omitempty"`
}

// mergeFindings lists a finding once, however many tenants have it, and puts the most urgent first.
func mergeFindings(stores []*store.Store, ofEach [][]finding.Finding) (merged []sharedFinding) {
	positions := map[finding.Finding]int{}
	for i, findings := range ofEach {
		for _, found := range findings {
			if _, isListed := positions[found]; !isListed {
				positions[found] = len(merged)
				merged = append(merged, sharedFinding{Finding: found})
			}
			shared := &merged[positions[found]]
			shared.Schemas = append(shared.Schemas, stores[i].Config().Schema)
		}
	}
	mostUrgentFirst := []finding.Level{finding.Problem, finding.Warning, finding.Unchecked, finding.OK}
	slices.SortStableFunc(merged, func(a, b sharedFinding) int {
		return slices.Index(mostUrgentFirst, a.Level) - slices.Index(mostUrgentFirst, b.Level)
	})
	return merged
}

// tenantsLabel names a few tenants, to go after a check's name.
func tenantsLabel(schemas []string) string {
	const shown = 3
	switch {
	case len(schemas) == 0:
		return ""
	case len(schemas) <= shown:
		return " (" + strings.Join(schemas, ", ") + ")"
	}
	return fmt.Sprintf(" (%s and %d more)", strings.Join(schemas[:shown], ", "), len(schemas)-shown)
}
