package sqlstores

import (
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/conformance/mysql"
	"github.com/outbox/outbox/conformance/sqlite"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

var seed = flag.Uint64("seed", 0, "the seed of a conformance failure to try again; by default a random one")

// onRedis returns the suite's settings for a database, with a Redis that may be killed.
func onRedis(t *testing.T, database *conformance.Database, kill target.Kill) conformance.Config {
	t.Helper()
	redis := testenv.Own(t, redistest.Start, "proto-max-bulk-len 1mb")
	broker, err := target.FromURL(redis.URL())
	require.NoError(t, err)
	return conformance.Config{
		Database: database, Broker: broker, Faults: target.Faults{KillBroker: redis.Crash, KillDatabase: kill},
		Seed: *seed, Patience: testenv.Patience,
	}
}

func onOwnServer(start testenv.Starter[*mysqltest.Server], account string) func(*testing.T) conformance.Config {
	return func(t *testing.T) conformance.Config {
		server := testenv.Own(t, start)
		database, err := mysql.Database(server.URL(account, server.NewDatabase(t)))
		require.NoError(t, err)
		return onRedis(t, database, server.Crash)
	}
}

func inFiles(driverName string) func(*testing.T) conformance.Config {
	return func(t *testing.T) conformance.Config {
		return onRedis(t, sqlite.Database(driverName, t.TempDir()), nil)
	}
}

var conformanceTargets = map[string]func(*testing.T) conformance.Config{
	"MySQL":                  onOwnServer(mysqltest.StartMySQL, mysqltest.Admin),
	"MySQL without triggers": onOwnServer(mysqltest.StartMySQL, mysqltest.Plain),
	"MariaDB":                onOwnServer(mysqltest.StartMariaDB, mysqltest.Plain),
	"SQLite by mattn":        inFiles("sqlite3"),
	"SQLite in pure Go":      inFiles("sqlite"),
}

func requireConformance(t *testing.T, name string) {
	t.Helper()
	for _, result := range conformance.Run(t, conformanceTargets[name](t)) {
		cannotBePlayed := result.Scenario == "leader killed" || result.Scenario == "slow key" && strings.HasPrefix(name, "SQLite")
		assert.Equal(t, cannotBePlayed, result.Status == conformance.NotRun, "%s: %s", result.Scenario, result.Reason)
	}
}

func TestConformance(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for _, name := range []string{"MySQL", "MariaDB", "SQLite by mattn"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requireConformance(t, name)
		})
	}
}
