package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// TestEveryCommandInTheRunbookRuns takes them in order, on an outbox with two dead letters and one of a consumer.
func TestEveryCommandInTheRunbookRuns(t *testing.T) {
	runbook, err := os.ReadFile("../../../docs/runbook.md")
	require.NoError(t, err)
	db, brokerURL := testenv.NewDatabase(t), redistest.Shared(t).URL()
	db.Commit(testenv.Event("order", "42", "order.created"), testenv.Event("order", "43", "order.paid"), testenv.Event("order", "42", "order.shipped"))
	db.Exec("UPDATE outbox_events SET dead_at = now(), last_error = 'too large' WHERE sequence <= 2")
	parkDeadLetter(t, db)
	id := testenv.Value[string](db, "SELECT id::text FROM outbox_events WHERE sequence = 1")
	startRelay(t, db.URL, brokerURL).waitForShards(db)

	lines := regexp.MustCompile(`(?m)^outbox .*$`).FindAllString(string(runbook), -1)
	require.Greater(t, len(lines), 20)
	for i, line := range lines {
		line, _, pipedToPsql := strings.Cut(line, " | psql")
		args := strings.Fields(strings.NewReplacer("$ID", id, "127.0.0.1:9464", testenv.UnusedAddress(t)).Replace(line))[1:]
		cmd := exec.CommandContext(t.Context(), plainBuild(t), args...)
		cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "OUTBOX_DATABASE_URL="+db.URL, "OUTBOX_BROKER_URL="+brokerURL)
		if args[0] == "relay" || args[0] == "monitor" || strings.Contains(line, "--watch") {
			requireStartsAndStops(t, cmd)
			continue
		}
		output, err := cmd.CombinedOutput()
		if i == 0 {
			require.Contains(t, string(output), "has dead letters (2)")
			require.Error(t, err)
			continue
		}
		require.NoError(t, err, "%s\n%s", line, output)
		if pipedToPsql {
			db.Exec("CREATE ROLE app; CREATE ROLE oncall;" + string(output))
		}
		if !strings.Contains(line, "--failing") {
			require.NotRegexp(t, `^(0 dead|No events|0 events (queued|would be sent))`, string(output), line)
		}
		if args[0] == "replay" || args[0] == "dead" && args[1] == "discard" {
			db.WaitUntilDrained()
		}
	}
}

func requireStartsAndStops(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	first, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, cmd.Wait(), first)
}
