package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func run(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	code = Run(ctx, append([]string{"outbox"}, args...), &out, &errOut)
	return code, out.String(), errOut.String()
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	code, stdout, stderr := run(t.Context(), args...)
	require.Zero(t, code, stderr)
	return stdout
}

// failure runs a command line that must exit with a code, and returns all that it printed.
func failure(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	code, stdout, stderr := run(t.Context(), args...)
	require.Equal(t, wantCode, code, stdout+stderr)
	return stdout + stderr
}

func decoded[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(succeed(t, append(args, "--json")...)), &result))
	return result
}

func eachCommand(command *cli.Command, path []string, visit func(*cli.Command, []string)) {
	visit(command, path)
	for _, sub := range command.Commands {
		eachCommand(sub, append(path[:len(path):len(path)], sub.Name), visit)
	}
}

func TestMigrateRelayAndStatus(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	t.Setenv("OUTBOX_DATABASE_URL", ` "`+strings.Replace(db.URL, "postgres:", "PostgreSQL:", 1)+"\"\r\n")
	code, _, stderr := run(t.Context(), "status")
	require.Equal(t, exitFailure, code)
	require.Contains(t, stderr, "run `outbox migrate`")
	for range 2 {
		require.Contains(t, succeed(t, "migrate"), "at version 2")
	}
	require.Contains(t, succeed(t, "status"), "Nothing is pending")

	hostile := "a\x1b[2J\tb\u202e\u009b"
	db.Fill(hostile, "k", 2, 3)
	require.Regexp(t, `(?s)a\\x1b\[2J\\tb\\u202e\\u009b +3 .*No relay is running`, succeed(t, "status"))
	require.Contains(t, succeed(t, "status", "--json"), `\u202e\u009b`)
	topic := decoded[store.Status](t, "status").Topics[0]
	require.Equal(t, hostile, topic.Topic)
	require.EqualValues(t, 3, topic.Pending)
	require.Positive(t, topic.OldestAgeSeconds)

	ctx, stop := context.WithCancel(t.Context())
	log := make(chan string)
	go func() {
		_, _, stderr := run(ctx, "relay", "--broker-url", redistest.Shared(t).URL(), "--name", "first", "--log-format", "json")
		log <- stderr
	}()
	db.WaitUntilDrained()
	require.Regexp(t, `first +64`, succeed(t, "status"))
	stop()
	require.Contains(t, <-log, `"msg":"outbox: stopped"`)
}

func TestPrintedSQLNeedsNoDatabase(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	db.Exec(succeed(t, "migrate", "--print", "--schema", "billing", "--table-prefix", "pay_"))
	require.Contains(t, succeed(t, "--database-url", db.URL, "status", "--schema", "billing", "--table-prefix", "pay_"), "Nothing is pending")
}

func TestTheShippedConnectorIsThePrintedOne(t *testing.T) {
	shipped, err := os.ReadFile("../../deploy/debezium-connector.json")
	require.NoError(t, err)
	require.JSONEq(t, string(shipped), succeed(t, "debezium", "config"))
	other := succeed(t, "debezium", "config", "--schema", "billing", "--table-prefix", "box_", "--topic-prefix", "shop.")
	require.NotRegexp(t, `public[._]|outbox_`, other)
	require.Contains(t, other, `billing.box_debezium_heartbeat('billing_box_events_debezium', 'billing_box_events'`)
}

func TestAMistakeNamesItsCauseAndHidesPasswords(t *testing.T) {
	db, redis, nowhere := testenv.NewDatabase(t), redistest.Shared(t).URL(), testenv.UnusedAddress(t)
	const secret = servers.Password
	status := func(url string) []string { return []string{"status", "--database-url", url} }
	relay := func(flags ...string) []string { return append([]string{"relay", "--database-url", db.URL}, flags...) }
	operate := func(args ...string) []string { return append(args, "--database-url", db.URL) }
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"stauts"}, exitUsage, "the closest is `outbox status`"},
		{[]string{"status", "--jsno"}, exitUsage, "jsno"},
		{[]string{"status", db.URL}, exitUsage, "takes only flags"},
		{[]string{"status"}, exitUsage, "--database-url: the URL is empty"},
		{[]string{"migrate", "--from-version", "1"}, exitUsage, "goes with --print"},
		{[]string{"migrate", "--print", "--table-prefix", "My-"}, exitUsage, "lower-case letters"},
		{status("oracle://u:" + secret + "@" + nowhere), exitUsage, `scheme "oracle" is unknown`},
		{status("shop.db"), exitUsage, "postgresql://, mysql://, sqlite:PATH"},
		{status("mysql://u:" + secret + "@" + nowhere), exitUsage, "names no database"},
		{status("r2dbc:" + db.URL), exitUsage, "start it with one of postgres://"},
		{status("postgres://u:" + secret + "/x@" + nowhere + "/db"), exitUsage, "percent-encode"},
		{status("postgres://u:x?" + secret + "=@" + nowhere + "/db"), exitUsage, "percent-encode"},
		{status("postgres://u:" + secret + "%zz@" + nowhere), exitUsage, "--database-url"},
		{status("postgres://u:" + secret), exitUsage, "port"},
		{status("host=127.0.0.1 password = " + secret + " port=x"), exitUsage, "invalid port"},
		{status(db.URL + "x"), exitUsage, "sslmode is invalid"},
		{status(db.URL + "&colour=red"), exitUsage, `parameter "colour" is unknown`},
		{status(db.URL + "&text_colour=red"), exitFailure, `check the parameters in --database-url`},
		{status(strings.Replace(db.URL, secret, "x@"+secret, 1)), exitFailure, "check the user name and password"},
		{status(strings.Replace(db.URL, db.Name, "missing", 1)), exitFailure, "check the database's name"},
		{status("postgres://u:" + secret + "@" + nowhere), exitFailure, "connection refused"},
		{operate("dead", "discard"), exitUsage, "or pass --all"},
		{operate("dead", "discard", "--topic", "", "--event-type", "t"), exitUsage, "--topic is empty"},
		{operate("dead", "retry", "42"), exitUsage, "must be a UUID"},
		{operate("dead", "retry", uuid.NewString()), exitFailure, "no such dead event"},
		{operate("dead", "lsit"), exitUsage, "the closest is `outbox dead list`"},
		{operate("dead", "discard", "--aggregate-id", "a", "--aggregate-id", "b"), exitUsage, "duplicate"},
		{operate("dead", "discard", "--topic", "t", "--until", "0001-01-01"), exitUsage, "not a time"},
		{operate("replay", uuid.NewString()), exitFailure, "no such published event"},
		{operate("replay"), exitUsage, "or pass --all"},
		{operate("events", uuid.NewString()), exitFailure, "no such event"},
		{operate("events", "--since", "2026-01-31 09:00"), exitUsage, "not a time with a zone"},
		{operate("events", "--since", "01/02/2026"), exitUsage, "not a time with a zone"},
		{operate("events", "--since", "1h", "--until", "2h"), exitFailure, "time range is empty"},
		{operate("prune"), exitUsage, `--older-than "" is not an age`},
		{operate("prune", "--older-than", "7"), exitUsage, "a whole number and a unit"},
		{operate("prune", "--older-than", "7d", "--export", t.TempDir()), exitFailure, "regular file"},
		{operate("monitor"), exitUsage, "give --listen an address"},
		{operate("monitor", "--listen", "9464"), exitFailure, "such as :9464"},
		{operate("import", "--from", "old"), exitUsage, "one of --pending-if-null"},
		{operate("import", "--from", "old", "--pending-if", "PENDING"), exitUsage, "like status=PENDING"},
		{operate("import", "--from", "old", "--all-pending", "--map", "body"), exitUsage, "like aggregate_id=order_id"},
		{operate("import", "--from", "a.b.c.d", "--all-pending"), exitFailure, "cannot find the table"},
		{operate("consumers", "hang"), exitUsage, "takes only flags"},
		{operate("consumers", "prak"), exitUsage, "the closest is `outbox consumers park`"},
		{operate("consumers", "--consumer", "nobody"), exitFailure, "no inbox in this database has such a consumer"},
		{operate("consumers", "--broker-url", "nats://u:"+secret+"@"+nowhere), exitUsage, `scheme "nats" is unknown`},
		{operate("consumers", "park", "--id", uuid.NewString()), exitUsage, "name one --consumer"},
		{operate("consumers", "park", "--consumer", "c", uuid.NewString()), exitFailure, "no process of the consumer"},
		{operate("consumers", "park", "--consumer", "c", uuid.NewString(), uuid.NewString()), exitUsage, "name one --consumer"},
		{operate("consumers", "park", "--consumer", "c", "--id", "42"), exitUsage, "must be a UUID"},
		{operate("consumers", "park", "--consumer", "c", "--id", uuid.NewString()), exitFailure, "no process of the consumer"},
		{operate("await", "--topic", "t"), exitUsage, "name the --consumer"},
		{[]string{"tail", redis}, exitUsage, "put that in quotes, after its flag"},
		{[]string{"tail", "redis://a.test"}, exitUsage, "name one topic"},
		{[]string{"tail", "t", "--broker-url", "amqp://" + nowhere}, exitUsage, "--consumer"},
		{[]string{"tail", "t", "--broker-url", "redis://:" + secret + "@" + nowhere}, exitFailure, "connection refused"},
		{[]string{"subscribe", "--broker-url", redis, "--consumer", "my app", "--topic", "t"}, exitUsage, "letters"},
		{relay("--mirror-url", redis), exitUsage, "--mirror-url needs --broker-url"},
		{relay("--broker-url", redis, "--mirror-url", "redis://:"+secret+"@"+nowhere), exitFailure, "mirror"},
		{relay("--config", t.TempDir()), exitUsage, "is a directory"},
		{operate("compare"), exitUsage, "name a broker"},
		{operate("compare", "--broker-url", redis+","+redis), exitUsage, "repeat the flag"},
		{operate("compare", "--broker-url", redis, "--broker-url", "nats://u:"+secret+"@"+nowhere),
			exitUsage, `number 2: the URL's scheme "nats" is unknown`},
		{operate("compare", "--broker-url", redis, "--faults", "kill-broker"), exitUsage, "use cut, stall"},
		{operate("compare", "--broker-url", redis, "--skew", "NaN"), exitUsage, "use 0 to 1"},
		{operate("compare", "--broker-url", redis, "--events", "5000000", "--payload-bytes", "1000000"), exitUsage, "4 GiB"},
		{operate("compare", "--broker-url", redis, "--html-file", t.TempDir()), exitUsage, "is a directory"},
		{operate("compare", "--broker-url", redis, "--json-file", "--html-file=r.html"), exitUsage, "needs a file's name"},
		{operate("compare", "--broker-url", "amqp://u:"+secret+"@"+nowhere), exitFailure, "cannot use RabbitMQ"},
		{[]string{"grants"}, exitUsage, "name a role"},
		{relay("--broker-url", redis, "--weight", "payment"), exitUsage, "like payment=10"},
		{relay("--broker-url", redis, "--weight", "a=1,a=2"), exitUsage, "twice"},
		{relay("--broker-url", redis, "--weight", "a=101"), exitUsage, "use 1 to 100"},
		{relay("--broker-url", redis, "--retention", "0"), exitUsage, "none or forever"},
		{relay("--broker-url", redis, "--otlp-url", nowhere), exitUsage, "has no scheme"},
		{relay(), exitUsage, "--broker-url: the URL is empty"},
		{relay("--broker-url", "nats://u:"+secret+"@"+nowhere), exitUsage, `scheme "nats" is unknown`},
		{relay("--broker-url", redis+"?pool=1"), exitUsage, `parameter "pool" is unknown`},
		{relay("--broker-url", strings.Replace(redis, "@", "x@", 1)), exitFailure, "check the user name and password"},
		{relay("--broker-url", "kafka://"+nowhere), exitFailure, "connection refused"},
		{relay("--broker-url", redis, "--schema", "missing"), exitFailure, "run `outbox migrate`"},
		{relay("--broker-url", redis, "--poll-interval", "5"), exitUsage, "missing unit"},
		{relay("--broker-url", redis, "--lease-duration", "1ms"), exitUsage, "use 1s or more"},
		{relay("--broker-url", redis, "--max-attempts", "0"), exitUsage, "more than 0"},
		{relay("--broker-url", redis, "--source", "cdc"), exitUsage, "table or wal"},
		{relay("--broker-url", redis, "--source", " WAL"), exitFailure, "wal_level is replica; run ALTER SYSTEM"},
		{relay("--broker-url", redis, "--wal-url", db.URL), exitUsage, "goes with --source wal"},
		{relay("--broker-url", redis, "--source", "wal", "--wal-url", "mysql://u:"+secret+"@x"), exitUsage, `scheme "mysql" is unknown`},
		{relay("--broker-url", redis, "--source", "wal", "--max-slot-lag-bytes", "1024"), exitUsage, "MaxSlotLagBytes is 1024"},
		{relay("--broker-url", redis, "--max-buffer-bytes", "1,5 GB"), exitUsage, "write a size such as"},
		{relay("--broker-url", redis, "--max-buffer-bytes", "1e30"), exitUsage, "write a size such as"},
		{relay("--broker-url", redis, "--max-buffer-bytes", " 0.5 KiB"), exitUsage, "MaxBufferBytes is 512"},
		{operate("debezium", "config", "--schema", "a'b"), exitUsage, "does not suit Debezium"},
		{operate("debezium", "enable", "--schema", "missing"), exitFailure, "run `outbox migrate`"},
		{relay("--broker-url", redis, "--log-level", "loud"), exitUsage, "use debug"},
	} {
		code, stdout, stderr := run(t.Context(), c.args...)
		require.Contains(t, stderr, c.want)
		require.Equal(t, c.code, code, stderr)
		require.NotContains(t, stdout+stderr, secret)
		require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}

func TestHelpShowsEachVariableAndNoValue(t *testing.T) {
	t.Setenv("OUTBOX_DATABASE_URL", "postgres://u:s3cret@a.test")
	t.Setenv("OUTBOX_BROKER_URL", "redis://:s3cret@a.test")
	eachCommand(newRoot(), nil, func(command *cli.Command, path []string) {
		help := succeed(t, append(path, "--help")...)
		require.NotContains(t, help, "s3cret")
		for _, flag := range command.Flags {
			if flag.Names()[0] == "listen" && path[0] == "console" {
				continue // OUTBOX_LISTEN is a relay's.
			}
			require.Contains(t, help, "$OUTBOX_"+strings.ToUpper(strings.ReplaceAll(flag.Names()[0], "-", "_")))
		}
	})
	require.Contains(t, succeed(t), "Examples:")
}

func TestVersionAndCompletion(t *testing.T) {
	require.Contains(t, succeed(t, "version"), "schema version 2")
	require.Equal(t, succeed(t, "version"), succeed(t, "--version"))
	require.Equal(t, store.SchemaVersion, decoded[versions](t, "version").SchemaVersion)
	for _, shell := range []string{"bash", "zsh", "fish", "pwsh"} {
		require.NotEmpty(t, succeed(t, "completion", shell))
	}
}
