package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// The shop's inventory runs in TestACutOverBetweenBrokers.
func TestTheShopCancelsUnpaidOrders(t *testing.T) {
	db, url := testenv.NewDatabase(t), redistest.Shared(t).URL()
	env := []string{"OUTBOX_DATABASE_URL=" + db.URL, "OUTBOX_BROKER_URL=" + url}
	startRelay(t, db.URL, url)
	startProcess(t, builder("examples/shop/deadlines")(t), env)
	service := startProcess(t, builder("examples/shop/orders")(t), env, "-pause", "20ms", "-pay-within", "500ms")
	service.waitForLog("Taking orders")
	db.WaitForCount(2, "(SELECT FROM orders WHERE status <> 'open' GROUP BY status HAVING count(*) >= 5) AS common")
	service.terminate()
	db.WaitForCount(0, "orders WHERE status = 'open'")
	require.Equal(t,
		testenv.Column[string](db, "SELECT id::text FROM orders WHERE status = 'cancelled' AND quantity = 0 ORDER BY 1"),
		testenv.Column[string](db, "SELECT aggregate_id FROM outbox_log WHERE event_type = 'payment.overdue' ORDER BY 1"))
	require.Equal(t, db.Count("orders WHERE status = 'cancelled'"), db.Count("outbox_log WHERE event_type = 'order.cancelled'"))
	require.Zero(t, db.Count("outbox_scheduled"))
}

func TestTheOrdersExample(t *testing.T) {
	program := builder("examples/orders")(t)
	run := func(t *testing.T, databaseURL, brokerURL string) string {
		example := exec.CommandContext(t.Context(), program)
		example.Env = append(os.Environ(), "OUTBOX_DATABASE_URL="+databaseURL, "OUTBOX_BROKER_URL="+brokerURL)
		output, err := example.CombinedOutput()
		require.NoError(t, err, string(output))
		require.Contains(t, string(output), "All 5 committed events arrived")
		require.NotContains(t, string(output), "order 2  order.paid")
		return string(output)
	}
	t.Run("in process", func(t *testing.T) { require.Contains(t, run(t, "", ""), "to sqlite") })
	onEachBroker(t, func(t *testing.T, url string) { run(t, "", url) })
	for _, kind := range []databases.Kind{databases.PostgreSQL, databases.PlainMySQL, databases.PureGoSQLite} {
		t.Run(kind.Name, func(t *testing.T) {
			url := kind.Empty(t).URL
			for range 2 {
				require.Contains(t, run(t, url, ""), "to "+kind.Dialect)
			}
		})
	}
}

func TestThePgxExample(t *testing.T) {
	db, url := testenv.EmptyDatabase(t, testenv.Postgres(t)), redistest.Shared(t).URL()
	example := startProcess(t, builder("examples/pgx")(t), []string{"OUTBOX_DATABASE_URL=" + db.URL, "OUTBOX_BROKER_URL=" + url})
	next, _ := anyStock.Subscribe(t, url, "account")
	require.JSONEq(t, `{"cents": 5000, "balance": 5000}`, string(next().Payload))
	require.JSONEq(t, `{"cents": 1250, "balance": 6250}`, string(next().Payload))
	example.terminate()
}

func TestTheNodeExample(t *testing.T) {
	node, err := servers.Node()
	require.NoError(t, err)
	db, url := testenv.NewDatabase(t), redistest.Shared(t).URL()
	signUp := func(email string) string {
		example := exec.CommandContext(t.Context(), node, "../../../examples/node/sign-up.mjs", email)
		example.Env = append(os.Environ(), "OUTBOX_DATABASE_URL="+db.URL)
		output, _ := example.CombinedOutput()
		return fmt.Sprint(example.ProcessState.ExitCode(), " ", string(output))
	}
	require.Equal(t, "0 Signed up user 1.\n", signUp("민수@example.com"))
	require.Contains(t, signUp("민수@example.com"), "1 duplicate key")
	require.Equal(t, 1, db.Count("outbox_events"))
	startRelay(t, db.URL, strings.Replace(url, "redis", "bullmq", 1)+"?attempts=5&remove_on_complete=1000")
	worker := startProcess(t, node, []string{"OUTBOX_DATABASE_URL=" + db.URL, "REDIS_URL=" + url}, "../../../examples/node/welcome.mjs")
	worker.waitForLog("Welcomed user 1 at 민수@example.com.")

	db.WaitUntilDrained()
	output, err := command(t, db, "replay", "--topic", "user")
	require.NoError(t, err, output)
	db.WaitUntilDrained()
	signUp("ada@example.com")
	worker.waitForLog("at ada@example.com.")
	worker.terminate()
	require.Equal(t, 2, strings.Count(worker.Logged(), "Welcomed"))
	client := redistest.Shared(t).Client()
	defer client.Close()
	require.EqualValues(t, 3, client.ZCard(t.Context(), "bull:user:completed").Val(), "the replay is a job too")
}

const aroundTheSnippet = `package main

import (
	"context"
	"errors"
	"os"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports/brokers"
)

func main() {
	db, err := gorm.Open(postgres.Open(os.Args[1]))
	if err == nil {
		err = run(context.Background(), db, os.Args[2])
	}
	panic(err)
}

func run(ctx context.Context, db *gorm.DB, brokerURL string) error {
	%s
}
`

func TestTheREADMESnippetIsShortAndWorks(t *testing.T) {
	snippet := goBlocksOf(t, "../../../README.md")[0]
	require.LessOrEqual(t, strings.Count(snippet, "\n"), 15)
	program := buildSource(t, fmt.Sprintf(aroundTheSnippet, snippet))

	db, url := testenv.EmptyDatabase(t, testenv.Postgres(t)), testenv.Own(t, redistest.Start).URL()
	startProcess(t, program, nil, db.URL, url)
	next, _ := anyStock.Subscribe(t, url, "order")
	require.JSONEq(t, `{"ID": 1, "Cents": 1999}`, string(next().Payload))
}

func TestTheConsolesDemo(t *testing.T) {
	t.Parallel()
	demo := startProcess(t, builder("examples/console")(t), nil)
	demo.waitForLog("Ctrl-C")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, regexp.MustCompile(`http://\S+`).FindString(demo.Logged()), nil)
	require.NoError(t, err)
	shown := regexp.MustCompile(`(?s)See \d+ dead letters.*larger than the topic allows.*the warehouse.*mailer.*payment.captured`)
	testenv.WaitFor(t, "both failures, and the slow consumer", func() bool {
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return shown.Match(page)
	})
	demo.terminate()
}
