package cli

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

// heartbeat stores a report as a running consumer would.
func heartbeat(t *testing.T, db *testenv.Database, consumer, topic string, report driver.ConsumerReport) {
	t.Helper()
	_, err := driver.Of(db.Store).Inbox(consumer).Subscription(topic).Heartbeat(t.Context(), report, time.Hour)
	require.NoError(t, err)
}

// startMonitor runs `outbox monitor`, and returns a function that scrapes it.
func startMonitor(t *testing.T, flags ...string) (scrape func() string) {
	t.Helper()
	address := testenv.UnusedAddress(t)
	var log testenv.Log
	testenv.Background(t, func(ctx context.Context) error {
		assert.Zero(t, Run(ctx, append([]string{"outbox", "monitor", "--listen", address}, flags...), &log, &log))
		return nil
	})
	testenv.WaitFor(t, "the monitor", func() bool { return strings.Contains(log.Logged(), "serving metrics") })
	return func() string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(page)
	}
}

func TestAConsumerThatHangsIsSeenEverywhereAndAnOperatorFreesIt(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	db, url, topic := testenv.NewDatabase(t), redistest.Shared(t).URL(), testenv.Name()
	db.Fill(topic, "hangs", 1, 1)
	db.Fill(topic, "k", 10, 299)
	relayAll(t, db, "--broker-url", url)
	quiet := slog.New(slog.DiscardHandler)
	in, err := inbox.New(db.Store, db.Pool, inbox.Config{Consumer: "inventory", Logger: quiet})
	require.NoError(t, err)
	subscriber, err := brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "inventory", Logger: quiet})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, subscriber.Close()) })
	var handled atomic.Int32
	testenv.Background(t, func(ctx context.Context) error {
		return in.Consume(ctx, subscriber, topic, func(ctx context.Context, _ pgx.Tx, msg *message.Message) error {
			if msg.Metadata[outbox.HeaderAggregateID] == "hangs0" {
				<-ctx.Done()
				return ctx.Err()
			}
			handled.Add(1)
			return nil
		})
	})
	_, operator := db.Role(store.DutyOperator)
	shown := func(args ...string) string {
		_, stdout, stderr := run(t.Context(), append(args, "--database-url", operator)...)
		return stdout + stderr
	}
	scrape, labels := startMonitor(t, "--database-url", operator), `{outbox_consumer="inventory",outbox_topic="`+topic+`"} `
	testenv.WaitFor(t, "the handler to count as stuck", func() bool {
		time.Sleep(time.Second) // The wait is long, and reports come no faster.
		return strings.Contains(shown("consumers"), "stuck")
	})
	id := testenv.Value[string](db, "SELECT id::text FROM outbox_history WHERE aggregate_id = 'hangs0'")
	require.Regexp(t, `inventory +`+topic+` +stuck +1 +300 +- +1 +0 +0 +`+id+` for \d+s, "filled" of "hangs0"`, shown("consumers"))
	require.Regexp(t, `is 300 behind and is stuck: .*`+id, shown("status"))
	require.Contains(t, scrape(), "outbox_inbox_stuck"+labels+"1\n")
	require.Contains(t, scrape(), "outbox_inbox_lag"+labels+"300\n")
	cure := regexp.MustCompile("PROBLEM +consumers: .* 300 behind.*\n.*`outbox (consumers park [^`]*)`").FindStringSubmatch(shown("doctor"))
	require.NotNil(t, cure, shown("doctor"))
	require.Zero(t, handled.Load())

	next := regexp.MustCompile("`outbox (dead discard [^`]*)`").FindStringSubmatch(shown(strings.Fields(cure[1])...))
	require.NotNil(t, next)
	testenv.WaitFor(t, "the rest to flow", func() bool { return handled.Load() == 299 })
	testenv.WaitFor(t, "the lag to end", func() bool { return strings.Contains(scrape(), "outbox_inbox_lag"+labels+"0\n") })
	require.Regexp(t, `running +1 +0 +\d+s ago +0 +1 +0 +-`, shown("consumers"))
	require.Contains(t, scrape(), "outbox_inbox_stuck"+labels+"0\n")
	require.Equal(t, "1 dead letter discarded.\n", shown(strings.Fields(next[1])...))
	require.Regexp(t, "OK +consumers", shown("doctor"))
}

func TestAConsumerThatIsBehindIsSeenEverywhere(t *testing.T) {
	t.Parallel()
	db, url, topic := testenv.NewDatabase(t), redistest.Shared(t).URL(), testenv.Name()
	flags := []string{"--database-url", db.URL, "--broker-url", url}
	succeed(t, "subscribe", "--broker-url", url, "--consumer", "gone", "--topic", topic+"-idle")
	for _, consumer := range []string{"elsewhere", "gone", "late", "stalled", "busy"} {
		succeed(t, "subscribe", "--broker-url", url, "--consumer", consumer, "--topic", topic)
	}
	db.Fill(topic, "k", 1, 5)
	relayAll(t, db, "--broker-url", url)
	heartbeat(t, db, "gone", topic, driver.ConsumerReport{LagMessages: new(int64(0))})
	heartbeat(t, db, "gone", topic+"-idle", driver.ConsumerReport{LagMessages: new(int64(9))})
	db.Exec("UPDATE outbox_subscriptions SET seen_at = now() - interval '1 hour', expires_at = now()")
	heartbeat(t, db, "late", topic, driver.ConsumerReport{LagMessages: new(int64(40)), DelaySeconds: 600, SinceProgressSeconds: new(0.1)})
	heartbeat(t, db, "stalled", topic, driver.ConsumerReport{LagMessages: new(int64(2)), BehindSeconds: 90})
	heartbeat(t, db, "busy", topic, driver.ConsumerReport{LagMessages: new(int64(5)), BehindSeconds: 900, SinceProgressSeconds: new(0.1)})

	type seen struct {
		state health.State
		lag   int64
	}
	var got []seen
	for _, row := range decoded[[]consumerRow](t, append([]string{"consumers"}, flags...)...) {
		require.NotNil(t, row.LagMessages, row.LagError)
		got = append(got, seen{row.State, *row.LagMessages})
	}
	require.Equal(t, []seen{{health.Running, 5}, {health.Unattended, 5}, {health.Stopped, 0}, {health.Late, 40}, {health.Stalled, 5}}, got,
		"each has the larger of its live and its reported lag")
	require.Regexp(t, `HAND\nelsewhere +\S+ +unknown +\? +5 [^\n]*\n$`,
		succeed(t, append([]string{"consumers", "--consumer", "elsewhere", "--topic", topic}, flags...)...))

	_, findings, _ := run(t.Context(), append([]string{"doctor"}, flags...)...)
	for _, text := range []string{findings, succeed(t, append([]string{"status"}, flags...)...)} {
		require.Regexp(t, `"gone" .* is 5 behind and has no process running\n.*To do: start it`, text)
		require.Regexp(t, `"late" .* is 40 behind and gets its events 10m0s late\n.*Concurrency`, text)
		require.Regexp(t, `"stalled" .* is 2 behind and has made no progress for 1m30s`, text)
		require.Equal(t, 3, strings.Count(text, " behind and "), text)
	}
	page := startMonitor(t, flags...)()
	require.Len(t, regexp.MustCompile(`(?m)^outbox_inbox_behind.* 1$`).FindAllString(page, -1), 3)
	require.Contains(t, page, `outbox_inbox_lag{outbox_consumer="gone",outbox_topic="`+topic+`"} 5`)
	require.NotRegexp(t, `(?m)^outbox_inbox_stuck.* 1$`, page)
}

func TestABrokerThatDoesNotAnswerHidesNothingElse(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	flags := []string{"--database-url", db.URL, "--broker-url", "redis://:" + servers.Password + "@" + testenv.UnusedAddress(t)}
	heartbeat(t, db, "gone", "order", driver.ConsumerReport{})
	db.Exec("UPDATE outbox_subscriptions SET seen_at = now() - interval '1 hour', expires_at = now()")
	const hostile = "x\x1b[2J\u202e\nforged"
	heartbeat(t, db, "stuck", "it's"+hostile, driver.ConsumerReport{
		Process: hostile, LagMessages: new(int64(300)), InHand: 1,
		Oldest: &driver.MessageInHand{ID: uuid.New(), Type: hostile, AggregateID: hostile, AgeSeconds: 45, IsStuck: true},
	})
	heartbeat(t, db, "failing", "order", driver.ConsumerReport{Error: "refused " + hostile})
	for _, command := range []string{"consumers", "status", "doctor"} {
		_, stdout, stderr := run(t.Context(), append([]string{command}, flags...)...)
		require.Regexp(t, `is 300 behind and is stuck.*45s\n.*consumers park --consumer stuck --id`, stdout)
		require.Contains(t, stdout, "can neither handle nor park its messages: refused")
		require.Contains(t, stdout, "broker did not tell the lag")
		require.NotRegexp(t, `[\x1b\x{202e}]|(?m:^forged)|`+servers.Password, stdout+stderr)
	}
	require.Len(t, regexp.MustCompile(`(?m)^outbox_inbox_stuck.* 1$`).FindAllString(startMonitor(t, flags...)(), -1), 2)
	require.Contains(t, succeed(t, "status", "--database-url", db.URL, "--broker-url", "nats://"+testenv.UnusedAddress(t)), "is stuck")
}
