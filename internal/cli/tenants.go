package cli

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports/routing"
)

// This file finds the tenants that --schemas names: the matching schemas, each with an outbox of its own.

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

// forTenant returns the destination with a schema in the place of {tenant} in the topics' names, for a command that
// works out those names itself. The result shares d's brokers, and need not be closed.
func (d *destination) forTenant(schema string) (_ *destination, err error) {
	setup := driver.RelaySetup{TopicPrefix: d.prefix}
	for _, route := range d.routing.Routes {
		setup.Routes = append(setup.Routes, routes.Route(route))
	}
	if !setup.NamesTenants() || schema == "" && len(setup.Routes) == 0 { // A plain prefix may be meant as it stands.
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
