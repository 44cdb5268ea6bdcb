package cli

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestEveryCommandThatTakesSchemasServesEachTenant(t *testing.T) {
	db, redis, topic := testenv.EmptyDatabase(t, testenv.DurablePostgres(t)), redistest.Shared(t).URL(), testenv.Name()
	t.Setenv("OUTBOX_DATABASE_URL", db.URL+"&schema=public")
	const pattern = "--schemas=t_*"
	require.Contains(t, failure(t, exitFailure, "migrate", pattern), "no schema matches")
	require.Contains(t, failure(t, exitUsage, "status", pattern, "--schema", "t_a"), "keep one")
	require.Contains(t, failure(t, exitUsage, "relay", pattern, "--source", "wal"), "does not go with --schemas")
	require.Contains(t, failure(t, exitUsage, "relay", pattern, "--broker-url", redis, "--topic-prefix", "{Schema}."), "write {tenant}")
	require.Contains(t, failure(t, exitUsage, "migrate", "--schema", "t_*"), "write --schemas")
	db.Exec("CREATE SCHEMA t_a; CREATE SCHEMA t_b; CREATE SCHEMA t_taken; CREATE TABLE t_taken.outbox_events (); CREATE SCHEMA tx")
	require.Regexp(t, `(?s)in 2 schemas.*t_taken: table name is taken.*1 schema could not`, failure(t, exitFailure, "migrate", pattern))
	db.Exec("INSERT INTO t_b.outbox_events (topic, aggregate_id, event_type, payload) VALUES ($1, 'k', 'e', '{}')", topic)
	require.Regexp(t, `(?s)t_a +0 .*t_b +1 .*t_taken +\?.*0 relays.*1 tenant could not be read`, failure(t, exitFailure, "status", pattern))
	db.Exec("DROP SCHEMA t_taken CASCADE")
	require.Contains(t, failure(t, exitFailure, "doctor", pattern), "delivery (t_a, t_b): no relay is running")

	file, address := filepath.Join(t.TempDir(), "outbox.yaml"), testenv.UnusedAddress(t)
	require.NoError(t, os.WriteFile(file, []byte("topic_prefix: '{tenant}.'\nbrokers: {only: '"+redis+"'}"), 0o600))
	testenv.Background(t, func(ctx context.Context) error {
		if code, _, stderr := run(ctx, "relay", pattern, "--config", file, "--listen", address); code != 0 {
			return errors.New(stderr)
		}
		return nil
	})
	db.WaitForCount(1, "t_b.outbox_history")
	require.Contains(t, succeed(t, "tail", "--config", file, "--schema", "t_b", "--topic", topic, "--from-start", "--limit", "1", "--json"), `"tenant_schema":"t_b"`)
	db.WaitForCount(1, "t_a.outbox_watchers")
	require.Contains(t, succeed(t, "doctor", pattern, "--config", file), "live relays: 1")
	tenants := decoded[tenantsStatus](t, "status", pattern).Tenants
	require.Equal(t, []string{"t_a", "idle"}, []string{tenants[0].Schema, tenants[0].Relays[0].Source})
	_, err := db.Begin().Exec(t.Context(), "LOCK t_a.outbox_events")
	require.NoError(t, err)
	metrics := scrape(t, address)
	require.Contains(t, metrics, `outbox_relays{outbox_tenant="t_b"} 1`)
	require.Contains(t, metrics, `outbox_tenant_unreadable{outbox_tenant="t_a"} 1`)
	require.Contains(t, failure(t, exitFailure, "status", pattern), "t_a: ERROR: canceling statement due to lock timeout")
}

func scrape(t *testing.T, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}
