package cli

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// Relays' reports, as the table holds them.
const (
	mirroringRelay = `{"setup": {"keeps_history": true, "routes": [{"topic": "*", "to": ["old", "new"]}]}}`
	plainRelay     = `{"setup": {"keeps_history": true}}`
	forgetfulRelay = `{"setup": {"keeps_history": false, "routes": [{"topic": "*", "to": ["old", "new"]}]}}`
	exceptingRelay = `{"setup": {"keeps_history": true, "routes": [{"topic": "order", "to": ["old"]}, {"topic": "*", "to": ["old", "new"]}]}}`
	renamingRelay  = `{"setup": {"keeps_history": true, "topic_prefix": "shop.",
		"routes": [{"topic": "shop.order", "to": ["old", "new"], "rename": "{topic}.v2"}]}}`
	routedRelay   = `{"setup": {"keeps_history": true, "routes": [{"topic": "order", "rename": "shop.{topic}", "to": ["old"]}]}}`
	releasedRelay = `{"lags": {"order": {"80": 5}}}`
)

func pretendRelays(db *testenv.Database, reports ...string) {
	db.Exec(`WITH gone AS (DELETE FROM outbox_relays)
		INSERT INTO outbox_relays (token, name, expires_at, report)
		SELECT gen_random_uuid(), 'r' || n, 'infinity', report::json FROM unnest($1::text[]) WITH ORDINALITY AS r(report, n)`, reports)
}

// withHistory returns an outbox that published two events of the topic order yesterday, which inventory has taken in.
func withHistory(t *testing.T) *testenv.Database {
	t.Helper()
	db := testenv.NewDatabase(t)
	db.Fill("order", "k", 1, 2)
	relayAll(t, db, "--broker-url", redistest.Shared(t).URL(), "--topic-prefix", testenv.Name())
	db.Exec(`UPDATE outbox_history SET finished_at = now() - interval '1 day'`)
	db.Exec(`INSERT INTO outbox_inbox (consumer, id, received_at) SELECT 'inventory', id, now() FROM outbox_history`)
	return db
}

func awaitArgs(db *testenv.Database, flags string) []string {
	args := append([]string{"await", "--database-url", db.URL}, strings.Fields(flags)...)
	for flag, value := range map[string]string{"--consumer": "inventory", "--topic": "order"} {
		if !slices.Contains(args, flag) {
			args = append(args, flag, value)
		}
	}
	return args
}

// awaitOutcome runs await, and stops it if it says that it is waiting. It returns "passes", "fails" or "waits", and the output.
func awaitOutcome(t *testing.T, db *testenv.Database, flags string) string {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var output testenv.Log
	exit := make(chan int, 1)
	go func() { exit <- Run(ctx, append([]string{"outbox"}, awaitArgs(db, flags)...), &output, &output) }()
	testenv.WaitFor(t, "await to end or wait", func() bool { return len(exit) > 0 || strings.Contains(output.Logged(), "waiting") })
	stop()
	switch code := <-exit; {
	case code == 0:
		return "passes: " + output.Logged()
	case strings.Contains(output.Logged(), "waiting"):
		return "waits: " + output.Logged()
	}
	return "fails: " + output.Logged()
}

func TestAwaitChecksTheRelaysAndPassesOnlyOnATopicThatIsIdle(t *testing.T) {
	t.Parallel()
	db := withHistory(t)
	heartbeat(t, db, "caught-up", "order", driver.ConsumerReport{LagMessages: new(int64(0))})
	heartbeat(t, db, "caught-up", "quiet", driver.ConsumerReport{LagMessages: new(int64(0))})
	heartbeat(t, db, "renamed", "shop.order.v2", driver.ConsumerReport{LagMessages: new(int64(0))})
	heartbeat(t, db, "behind", "quiet", driver.ConsumerReport{LagMessages: new(int64(5))})
	heartbeat(t, db, "busy", "quiet", driver.ConsumerReport{LagMessages: new(int64(0)), InHand: 1})
	heartbeat(t, db, "blind", "quiet", driver.ConsumerReport{})
	const strict, lately = "--require-mirror", "--published-since 1h "
	for _, c := range []struct {
		relays      []string
		flags, want string
	}{
		{[]string{mirroringRelay, renamingRelay}, strict, `^passes: [^N]*all 2 events`},
		{[]string{mirroringRelay, plainRelay}, "", `^waits: .*\["r2"\] do not mirror`},
		{[]string{exceptingRelay, mirroringRelay}, "", `^waits: .*\["r1"\] do not mirror`},
		{[]string{plainRelay}, "", `^passes: Note: .*do not mirror`},
		{[]string{plainRelay}, strict, `^waits: .*do not mirror`},
		{nil, "", `^passes: Note: .*no relay is running`},
		{nil, strict, `^waits: .*no relay is running`},
		{[]string{mirroringRelay, releasedRelay}, "", `^passes: Note: .*\["r2"\] do not say`},
		{[]string{mirroringRelay, releasedRelay}, strict, `^waits: .*\["r2"\] do not say`},
		{[]string{mirroringRelay, forgetfulRelay}, "", `^fails: .*\["r2"\] keep no history`},
		{[]string{forgetfulRelay}, "--until 2999-01-01", `^passes: Note: .*keep no history`},

		{[]string{mirroringRelay}, lately + strict, `^passes: The topic is idle`},
		{[]string{mirroringRelay}, lately + "--consumer caught-up", `^passes: The topic is idle`},
		{[]string{mirroringRelay}, "--consumer caught-up --topic quiet", `^passes: The topic is idle`},
		{[]string{renamingRelay}, lately + "--consumer renamed", `^passes: The topic is idle`},
		{[]string{mirroringRelay}, "--consumer behind --topic quiet", `^waits: `},
		{[]string{mirroringRelay}, "--consumer busy --topic quiet", `^waits: `},
		{[]string{mirroringRelay}, "--consumer blind --topic quiet", `^waits: `},
		{[]string{mirroringRelay}, lately + "--consumer inventroy", `^fails: .*no running consumer "inventroy"`},
		{[]string{mirroringRelay}, "--consumer caught-up --topic odrer", `^fails: .*on the topic "odrer"`},
		{[]string{routedRelay}, "--consumer renamed --topic shop.order.v2", `(?s)^fails: .*without any prefix`},
		{[]string{mirroringRelay}, "--event-type fileld", `^fails: .*may be mistyped`},
		{[]string{mirroringRelay}, "--published-since 2999-01-01", `^fails: .*in the future`},
		{[]string{forgetfulRelay}, lately, `^fails: .*keep no history`},
		{[]string{mirroringRelay, releasedRelay}, lately, `(?s)^fails: .*do not say whether they keep history`},
		{nil, lately, `(?s)^fails: .*no relay is seen`},
	} {
		pretendRelays(db, c.relays...)
		assert.Regexp(t, c.want, awaitOutcome(t, db, c.flags), "%+v", c)
	}
}

func TestAwaitNeedsNoRightsOnTheRelaysUnlessAMirrorIsRequired(t *testing.T) {
	t.Parallel()
	db := withHistory(t)
	role, url := db.Role(store.DutyOperator)
	db.Exec("REVOKE SELECT ON outbox_relays FROM " + role)
	args := []string{"await", "--database-url", url, "--consumer", "inventory", "--topic", "order"}
	require.Equal(t, "inventory has taken in all 2 events.\n", succeed(t, args...))
	code, _, stderr := run(t.Context(), append(args, "--require-mirror")...)
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "outbox_relays")
}

func TestAwaitFailsIfARelayStopsMirroringMeanwhile(t *testing.T) {
	t.Parallel()
	db := withHistory(t)
	pretendRelays(db, mirroringRelay)
	_, err := db.Store.AwaitConsumer(t.Context(), store.AwaitOptions{
		Filter: store.Filter{Consumer: "inventory", Topic: "order"}, RequireMirror: true,
		Progress: func(int, int) { pretendRelays(db, plainRelay) },
	})
	require.ErrorContains(t, err, "the relays changed during the wait")
}

func TestRunningRelaysSayWhatTheyMirror(t *testing.T) {
	t.Parallel()
	db, url := withHistory(t), redistest.Shared(t).URL()
	pretendRelays(db, releasedRelay)
	start := func(flags ...string) (stop func()) {
		return testenv.Background(t, func(ctx context.Context) error {
			code, _, stderr := run(ctx, append([]string{"relay", "--database-url", db.URL, "--broker-url", url}, flags...)...)
			assert.Zero(t, code, stderr)
			return nil
		})
	}
	stopPlain := start("--name", "plain", "--retention", "none")
	start("--name", "both", "--topic-prefix", "shop.", "--config", fileWith(t, "brokers: {new: '"+url+"'}\n"+
		`routes: [{topic: audit, to: default}, {topic: "*", to: [default, new]}]`))
	db.WaitForCount(2, "outbox_relays WHERE report::text LIKE '%setup%'") // They are idle, and report all the same.
	require.Regexp(t, `MIRRORS\nboth .* \* but audit to default\+new\nplain .* nothing\nr1 .* \?\n$`,
		succeed(t, "status", "--database-url", db.URL))
	require.Contains(t, awaitOutcome(t, db, "--topic audit"), `["plain"] keep no history`)

	db.Exec("DELETE FROM outbox_relays WHERE name = 'r1'")
	var output testenv.Log
	exit := make(chan int)
	go func() {
		exit <- Run(t.Context(), append([]string{"outbox"}, awaitArgs(db, "--require-mirror")...), &output, &output)
	}()
	testenv.WaitFor(t, "await to wait", func() bool { return strings.Contains(output.Logged(), `["plain"] do not mirror`) })
	stopPlain()
	require.Zero(t, <-exit, output.Logged())
}

func TestSubscribeAndTailFollowTheRoutes(t *testing.T) {
	db, one, two := testenv.NewDatabase(t), testenv.Own(t, redistest.Start), testenv.Own(t, redistest.Start)
	t.Setenv("SECOND_URL", two.URL())
	file := fileWith(t, `
brokers: {one: '`+one.URL()+`', two: '${SECOND_URL}'}
routes: [{topic: order, to: [one, two], rename: "{topic}.v2"}, {topic: audit, to: two}]
topic_prefix: shop.`)
	require.Equal(t, "shop.order.v2 at one is ready for c.\nshop.order.v2 at two is ready for c.\nshop.audit at two is ready for c.\n",
		succeed(t, "subscribe", "--config", file, "--consumer", "c", "--topic", "order", "--topic", "audit"))
	code, _, stderr := run(t.Context(), "subscribe", "--config", file, "--consumer", "c", "--topic", "shop.audit")
	require.Equal(t, exitUsage, code)
	require.Contains(t, stderr, "has no route")

	t.Setenv("OUTBOX_CONFIG", file)
	require.Equal(t, "as.given is ready for c.\n",
		succeed(t, "subscribe", "--broker-url", one.URL(), "--consumer", "c", "--topic", "as.given"))
	for server, want := range map[*redistest.Server][]string{one: {"shop.order.v2", "as.given"}, two: {"shop.order.v2", "shop.audit"}} {
		client := server.Client()
		require.ElementsMatch(t, want, client.Keys(t.Context(), "*").Val())
		require.NoError(t, client.Close())
	}
	db.Fill("audit", "k", 1, 1)
	relayAll(t, db)
	require.Contains(t, succeed(t, "tail", "audit", "--from-start", "--limit", "1"), `{"n" : 1}`)
}
