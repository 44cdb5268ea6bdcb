package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestACureSaysWhenPastingItWouldReachAnotherDatabase(t *testing.T) {
	const reminder = "the same --database-url"
	producer, billing := testenv.NewDatabase(t), testenv.NewDatabase(t)
	billing.Exec(`INSERT INTO outbox_subscriptions VALUES (gen_random_uuid(), now(), now() + interval '1 hour', NULL, 'billing', 'order',
		'{"error": "down"}')`)
	shown := func(args ...string) string {
		_, stdout, _ := run(t.Context(), args...)
		require.Contains(t, stdout, "`outbox consumers --consumer billing", args)
		require.NotContains(t, stdout, servers.Password)
		return stdout
	}
	for _, command := range []string{"doctor", "status", "consumers"} {
		t.Setenv("OUTBOX_DATABASE_URL", producer.URL)
		require.Contains(t, shown(command, "--database-url", billing.URL), reminder, command)
		t.Setenv("OUTBOX_DATABASE_URL", billing.URL+"\r\n")
		require.NotContains(t, shown(command), reminder, command)
	}
	require.NotContains(t, succeed(t, "consumers", "--database-url", producer.URL), reminder, "there is no command to paste")
}

func TestTheDoctorSaysThatAConsumerMayBeElsewhere(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.PretendRelay("{}")
	require.Regexp(t, "OK +consumers: .*database of its own", succeed(t, "doctor", "--database-url", db.URL))
}
