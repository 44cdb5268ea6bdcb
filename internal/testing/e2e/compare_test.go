package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/harness/compare"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

var smallComparison = []string{"compare", "--events", "300", "--rate", "50", "--duration", "1s", "--fault-duration", "500ms", "--runs", "1"}

func requireNothingLeft(t *testing.T, db *testenv.Database, redis *redistest.Server) {
	t.Helper()
	client := redis.Client()
	defer client.Close()
	require.Zero(t, db.Count("pg_namespace WHERE nspname LIKE 'outbox_trial%'"))
	require.Empty(t, client.Keys(t.Context(), "*").Val())
}

func TestCompareOnAllThreeBrokers(t *testing.T) {
	t.Parallel()
	db, redis, dir := testenv.NewDatabase(t), testenv.Own(t, redistest.Start, "appendfsync everysec"), t.TempDir()
	kafka, rabbitMQ := testenv.Own(t, kafkatest.Start), testenv.Own(t, rabbitmqtest.Start)
	r := startProcess(t, raceBuild(t), []string{"OUTBOX_DATABASE_URL=" + db.URL}, slices.Concat(smallComparison, []string{
		"--broker-url", kafka.URL() + "," + kafka.Address(), "--broker-url", rabbitMQ.URL(), "--broker-url", redis.URL(), "--faults", "Cut, stall",
		"--json-file", filepath.Join(dir, "r.json"), "--html-file", filepath.Join(dir, "r.html"),
	})...)
	<-r.exited
	require.Zero(t, r.cmd.ProcessState.ExitCode())
	require.Regexp(t, `(?s)\[18/18\] Redis.*Lost +0 +0 +0\n.*kept +kept +kept.*appendfsync everysec.*not of like things`, r.Logged())

	text, err := os.ReadFile(filepath.Join(dir, "r.json"))
	require.NoError(t, err)
	var report compare.Report
	require.NoError(t, json.Unmarshal(text, &report))
	for i, promise := range []string{"not synced; on 1 of 1 replicas", "synced to disk", "not synced; on one node"} {
		broker := report.Brokers[i]
		require.Equal(t, promise, broker.Durability.Promise)
		require.Equal(t, 350, broker.Runs[0].WithoutFaults.Delivered)
		require.Positive(t, min(broker.Drain.Median, broker.Consume.Median, broker.Latency.P50.Median, broker.Recovery["cut"].Median, broker.Recovery["stall"].Median))
		require.True(t, slices.ContainsFunc(broker.Runs[0].Backlog, func(p compare.Point) bool { return p.Y >= 15 }), "a fault shows in the backlog")
	}
	page, err := os.ReadFile(filepath.Join(dir, "r.html"))
	require.NoError(t, err)
	require.Equal(t, 6, strings.Count(string(page), "<figure>"))
	require.NotRegexp(t, `NaN|Inf|ZgotmplZ|src=|href=|<script|`+servers.Password, string(page)+string(text))

	requireNothingLeft(t, db, redis)
	admin, err := kafka.Admin()
	require.NoError(t, err)
	defer admin.Close()
	topics, err := admin.ListTopics()
	require.NoError(t, err)
	require.Len(t, topics, 1, "only Kafka's own")
	require.NoError(t, rabbitMQ.Control(t.Context(), "eval", `[] = rabbit_amqqueue:list(), nomatch = re:run(io_lib:format("~p", [rabbit_exchange:list_names()]), "trial").`))
}

func TestCompareCleansUpOnCtrlC(t *testing.T) {
	db, redis, page := testenv.NewDatabase(t), testenv.Own(t, redistest.Start), filepath.Join(t.TempDir(), "old.html")
	require.NoError(t, os.WriteFile(page, []byte("an old report"), 0o600))
	for _, step := range []string{"writing a backlog", "offering", "fault stall"} {
		r := startProcess(t, raceBuild(t), []string{"OUTBOX_DATABASE_URL=" + db.URL, "OUTBOX_BROKER_URL=" + redis.URL()},
			slices.Concat(smallComparison, []string{"--faults", "stall,stall,stall", "--html-file", page})...)
		r.waitForLog(step)
		r.signal(syscall.SIGINT)
		<-r.exited
		require.Equal(t, 1, r.cmd.ProcessState.ExitCode())
		require.Contains(t, r.Logged(), "interrupted")
		requireNothingLeft(t, db, redis)
	}
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Equal(t, "an old report", string(text))
}

func TestCompareFailsOnABrokerThatLosesEvents(t *testing.T) {
	t.Parallel()
	db, redis := testenv.NewDatabase(t), testenv.Own(t, redistest.Start)
	output, err := command(t, db, slices.Concat(smallComparison, []string{"--broker-url", redis.URL() + "?max_len=100", "--events", "1000", "--patience", "5s"})...)
	require.EqualError(t, err, "exit status 1")
	require.Regexp(t, `(?s)Lost +[1-9].*BROKEN.*lost: it was committed and never delivered`, output)
	requireNothingLeft(t, db, redis)
}
