package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/outbox/outbox/internal/driver"
)

// tenants is the outboxes in the schemas that match some LIKE patterns. Its methods are described in package driver.
type tenants struct {
	// db supplies the pool and the settings. Its own schema plays no part.
	db       *Driver
	patterns []string
}

var wildcardToLike = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, `*`, `%`)

// Tenants returns the outboxes that have this one's table prefix, in the matching schemas.
func (d *Driver) Tenants(patterns []string) driver.Tenants {
	t := tenants{db: d}
	for _, pattern := range patterns {
		t.patterns = append(t.patterns, wildcardToLike.Replace(pattern))
	}
	return t
}

const tenantsSQL = `
	SELECT nspname::text,
	       coalesce((SELECT oid::text FROM pg_class WHERE relname = 'outbox_events' AND relnamespace = n.oid), ''),
	       coalesce((SELECT oid::text FROM pg_class WHERE relname = 'outbox_scheduled' AND relnamespace = n.oid), '')
	FROM pg_namespace n
	WHERE nspname::text LIKE ANY ($1::text[]) AND nspname::text NOT LIKE 'pg\_%' AND nspname <> 'information_schema'
	ORDER BY nspname`

func (t tenants) List(ctx context.Context) (found []driver.Tenant, err error) {
	err = t.db.transact(ctx, indexesOnly, sqlOf(tenantsSQL, t.patterns).each(collect(&found, func(tenant *driver.Tenant) []any {
		return []any{&tenant.Schema, &tenant.EventsID, &tenant.ScheduledID}
	})))
	return found, err
}

func (t tenants) Driver(schema string) driver.Driver { return t.open(schema) }

// connectionsPerTenant lets a relay read while it records two batches, and keeps a slow tenant from taking the whole pool.
const connectionsPerTenant = 3

func (t tenants) Source(schema string) driver.Source {
	tenant := t.open(schema)
	tenant.relaySlots = semaphore.NewWeighted(connectionsPerTenant)
	return tenant
}

func (t tenants) open(schema string) *Driver {
	config := t.db.config
	config.Tables.Schema = schema
	tenant := New(t.db.pool, config)
	tenant.isTenant = true
	return tenant
}

// in returns a statement on one tenant's tables.
func (t tenants) in(schema, sql string, args ...any) statement {
	prefix := t.db.config.Tables.Prefix
	return verbatim(strings.ReplaceAll(sql, "public.outbox_", quoteName(schema)+"."+prefix), args...)
}

// hasWorkSQL runs under [indexesOnly], and so stays cheap however many empty pages a table has.
var hasWorkSQL = fmt.Sprintf(`
	SELECT EXISTS (SELECT FROM public.outbox_events WHERE dead_at IS NULL)
	    OR EXISTS (SELECT FROM public.outbox_scheduled WHERE deliver_at < now() + interval '%.0f seconds')`,
	driver.ScheduleHorizon.Seconds())

func (t tenants) WithWork(ctx context.Context, schemas []string) ([]string, error) {
	hasWork := make([]bool, len(schemas))
	probes := make([]statement, len(schemas))
	for i, schema := range schemas {
		probes[i] = t.in(schema, hasWorkSQL).into(&hasWork[i])
	}
	refused, err := t.runEach(ctx, probes)
	var busy []string
	for i, schema := range schemas {
		if hasWork[i] || refused[i] {
			busy = append(busy, schema)
		}
	}
	return busy, err
}

// watchSQL also deletes the rows of relays that have died.
const watchSQL = `
	WITH expired AS (DELETE FROM public.outbox_watchers WHERE expires_at < now() AND token <> $1::uuid)
	INSERT INTO public.outbox_watchers (token, name, expires_at, report)
	VALUES ($1::uuid, $2::text, now() + $3::float8 * interval '1 second', $4::text::json)
	ON CONFLICT (token) DO UPDATE SET expires_at = excluded.expires_at, report = excluded.report`

func (t tenants) Watch(
	ctx context.Context, schemas []driver.WatchedTenant, watcher driver.Watcher, lease time.Duration,
) (refused []bool, _ error) {
	writes := make([]statement, len(schemas))
	for i, watched := range schemas {
		setup := watcher.Setup.ForTenant(watched.Schema)
		report, err := json.Marshal(driver.Report{DatabaseError: watched.Trouble, Setup: &setup})
		if err != nil {
			return nil, err
		}
		writes[i] = t.in(watched.Schema, watchSQL, watcher.Token.String(), watcher.Name, lease.Seconds(), string(report))
	}
	return t.runEach(ctx, writes)
}

// tenantsPerTransaction keeps a transaction's locks, several for each tenant, a small part of the server's lock table.
const tenantsPerTransaction = 25

// runEach runs a statement for each tenant, several to a transaction, and reports which ones the server refused. One
// refusal fails its whole transaction, whose statements are then run one by one. An error is not any one tenant's.
func (t tenants) runEach(ctx context.Context, statements []statement) (refused []bool, _ error) {
	refused = make([]bool, len(statements))
	run := func(some ...statement) (isRefused bool, _ error) {
		err := t.db.transact(ctx, slices.Concat([]statement{briefLockWait, indexesOnly}, some)...)
		if isStatementRefused(err) {
			return true, nil
		}
		return false, err
	}
	for first := 0; first < len(statements); first += tenantsPerTransaction {
		group := statements[first:min(first+tenantsPerTransaction, len(statements))]
		anyRefused, err := run(group...)
		refused[first] = anyRefused
		for i := 0; anyRefused && len(group) > 1 && err == nil && i < len(group); i++ {
			refused[first+i], err = run(group[i])
		}
		if err != nil {
			return refused, err
		}
	}
	return refused, nil
}

func (t tenants) Listen(ctx context.Context, notified func(id string)) error {
	return t.db.listenToChannel(ctx, func(tableOID string) time.Duration {
		notified(tableOID)
		return 0
	})
}
