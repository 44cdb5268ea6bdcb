package store

import (
	"context"
	"errors"
	"slices"

	"github.com/outbox/outbox/internal/driver"
)

// Tenants is the outboxes of a database that has a schema for each tenant. Pass it to forwarder.NewForTenants.
// It is safe for concurrent use.
type Tenants struct {
	config Config
	db     driver.Tenants
}

// Tenants returns the outboxes in every schema whose name matches one of the patterns, now or later. In a pattern, * stands
// for any text, and letter case matters. They have this store's pool and settings, apart from its Schema.
// It does not touch the database.
func (s *Store) Tenants(patterns ...string) (*Tenants, error) {
	if len(patterns) == 0 || slices.Contains(patterns, "") {
		return nil, errors.New("outbox: a pattern of schemas is missing or empty; write one such as tenant_*")
	}
	for _, pattern := range patterns {
		if _, err := (Config{Schema: pattern}).resolve(); err != nil {
			return nil, err
		}
	}
	db, err := driver.As[driver.MultiTenant](s.db, "a schema for each tenant")
	if err != nil {
		return nil, err
	}
	return &Tenants{config: s.config, db: db.Tenants(patterns)}, nil
}

// Stores returns a store for each schema that matches now, by name, whether or not it has been migrated.
// A store's [Config.Schema] names its tenant.
func (t *Tenants) Stores(ctx context.Context) ([]*Store, error) {
	tenants, err := t.db.List(ctx)
	if err != nil {
		return nil, err
	}
	return convertEach(tenants, func(tenant driver.Tenant) *Store {
		config := t.config
		config.Schema = tenant.Schema
		return &Store{config: config, db: t.db.Driver(tenant.Schema)}
	}), nil
}

// Sources is how a forwarder reaches the tenants. Applications have no use for it, and
// what it returns is not covered by the compatibility promise.
func (t *Tenants) Sources() driver.Tenants { return t.db }
