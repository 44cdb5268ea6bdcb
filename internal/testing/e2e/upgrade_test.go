package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// programs are the command and the service in testdata, built on one version of the module.
type programs struct{ label, command, service string }

// buildRelease builds them on the commit in .ci/api-base.
func buildRelease(t *testing.T) programs {
	t.Helper()
	base, err := os.ReadFile("../../../.ci/api-base")
	require.NoError(t, err)
	commit, tree, bin := strings.TrimSpace(string(base)), t.TempDir(), t.TempDir()
	run := func(folder, program string, args ...string) {
		step := exec.CommandContext(t.Context(), program, args...)
		step.Dir = folder
		output, err := step.CombinedOutput()
		require.NoError(t, err, "building the release %s, which the clone's history must have: %s", commit, output)
	}
	archive := filepath.Join(bin, "release.tar")
	run("../../..", "git", "archive", "--output", archive, commit)
	run(tree, "tar", "-xf", archive)
	run(tree, "mkdir", "service")
	run(".", "cp", "testdata/service/main.go", filepath.Join(tree, "service"))
	run(tree, "go", "build", "-o", bin, "./cmd/outbox", "./service")
	return programs{"old", filepath.Join(bin, "outbox"), filepath.Join(bin, "service")}
}

// deployment is two relays, two consumers and two writers on one database.
type deployment struct {
	t         *testing.T
	db        *testenv.Database
	brokerURL string
	env       []string
	running   [6]*process
}

var roles = [6]string{"relay", "relay", "consume", "consume", "write", "write"}

func (d *deployment) start(slot int, version programs) {
	if roles[slot] == "relay" {
		d.running[slot] = startProgram(d.t, version.command, d.db.URL, d.brokerURL)
		d.running[slot].waitForShards(d.db)
		return
	}
	d.running[slot] = startProcess(d.t, version.service, d.env, roles[slot], version.label)
	d.running[slot].waitForLog("started")
}

func (d *deployment) operate(version programs, args ...string) string {
	d.t.Helper()
	cmd := exec.CommandContext(d.t.Context(), version.command, args...)
	cmd.Env = append(os.Environ(), d.env...)
	output, err := cmd.CombinedOutput()
	require.NoError(d.t, err, string(output))
	return string(output)
}

// awaitFlow waits until events that are written from now on take effect.
func (d *deployment) awaitFlow() {
	d.t.Helper()
	d.db.Exec("DELETE FROM marks; INSERT INTO marks SELECT * FROM accounts")
	testenv.WaitFor(d.t, "new events to take effect", func() bool {
		return d.db.Count("effects JOIN marks ON account = marks.id WHERE effects.version > marks.version") >= 30
	})
}

// rollOut replaces each process in turn. An account is frozen throughout, so that its dead letter,
// and the messages behind it, are left by one version and mended by the other.
func (d *deployment) rollOut(version programs, frozenAccount int) {
	d.t.Helper()
	d.db.Exec("INSERT INTO frozen VALUES ($1)", frozenAccount)
	testenv.WaitFor(d.t, "a dead letter with a message behind it", func() bool {
		return d.db.Count("outbox_parked WHERE dead_at IS NOT NULL") == 1 && d.db.Count("outbox_parked") > 1
	})
	for slot, old := range d.running {
		old.terminate()
		d.start(slot, version)
		d.awaitFlow()
	}
	require.Contains(d.t, d.operate(version, "status"), "the account is frozen")
	d.db.Exec("DELETE FROM frozen")
	d.operate(version, "dead", "retry", "--consumer", "ledger", "--all")
	d.db.WaitForCount(0, "outbox_parked")
}

func TestARollingUpgradeUnderLoadAndBack(t *testing.T) {
	t.Parallel()
	release, today := buildRelease(t), programs{"new", plainBuild(t), builder("internal/testing/e2e/testdata/service")(t)}
	onRedisOrEachBroker(t, func(t *testing.T, url string) {
		db, topic := testenv.EmptyDatabase(t, testenv.Postgres(t)), testenv.Name()
		db.Exec(`CREATE TABLE accounts (id integer PRIMARY KEY, version integer); CREATE TABLE marks (LIKE accounts);
			CREATE TABLE frozen (account integer);
			CREATE TABLE effects (number serial, account integer, version integer, writer text, consumer text)`)
		env := []string{"OUTBOX_DATABASE_URL=" + db.URL, "OUTBOX_BROKER_URL=" + url, "TOPIC=" + topic}
		d := &deployment{t: t, db: db, brokerURL: url, env: env}
		d.operate(release, "migrate")
		d.operate(release, "subscribe", "--consumer", "ledger", "--topic", topic)
		for slot := range roles {
			d.start(slot, release)
		}
		d.awaitFlow()

		d.operate(today, "migrate")
		require.Equal(t, store.SchemaVersion, testenv.Value[int](db, "SELECT outbox_version FROM outbox_schema"))
		d.awaitFlow()
		d.rollOut(today, 1)
		d.rollOut(release, 2)

		d.running[4].terminate()
		d.running[5].terminate()
		written := testenv.Value[int](db, "SELECT sum(version) FROM accounts")
		db.WaitUntilDrained()
		db.WaitForCount(written, "(SELECT DISTINCT account, version FROM effects) AS once")
		for _, p := range d.running[:4] {
			p.terminate()
		}
		require.Zero(t, db.Count(`(SELECT version, row_number() OVER (PARTITION BY account ORDER BY number) AS place FROM effects) AS e
			WHERE version <> place`), "effects were repeated, or out of order")
		require.Equal(t, written, db.Count("outbox_log WHERE status = 'published'"))
		require.Equal(t, []string{"new to new", "new to old", "old to new", "old to old"},
			testenv.Column[string](db, "SELECT DISTINCT writer || ' to ' || consumer FROM effects ORDER BY 1"))
		t.Logf("%d events", written)
	})
}
