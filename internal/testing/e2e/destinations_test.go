package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/sqstest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/sqs"
)

const (
	retiredSecret = "whsec_dGhpcyBzZWNyZXQgaXMgbm93IHJldGlyZWQu"
	currentSecret = "whsec_dGhpcyBzZWNyZXQgaXMgb25seSBhbiBleGFtcGxl"
)

func TestRoutesAndMirrorsReachSQSBullMQAndAWebhook(t *testing.T) {
	t.Parallel()
	db, redis, sqsURL, order := testenv.NewDatabase(t), testenv.Own(t, redistest.Start), sqstest.Shared(t).URL(), testenv.Name()
	verifier, err := standardwebhooks.NewWebhook(currentSecret)
	require.NoError(t, err)
	var isUp atomic.Bool
	var verified testenv.Log
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !isUp.Load() || verifier.Verify(body, r.Header) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(&verified, r.Header.Get("Outbox-Event-Type"))
	}))
	defer endpoint.Close()
	file := filepath.Join(t.TempDir(), "outbox.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
brokers: {queue: %q, jobs: %q, partner: %q}
webhook_secrets:
  partner: [%s, %s]
routes:
  - {topic: invoice, to: [partner, jobs]}
  - {topic: "*", to: [queue, jobs]}
`, sqsURL, strings.Replace(redis.URL(), "redis", "bullmq", 1), endpoint.URL+"/"+servers.Password, retiredSecret, currentSecret), 0o600))

	db.Commit(testenv.Event("invoice", "k", "issued"), testenv.Event("invoice", "k", "paid"), testenv.Event(order, "k", "placed"))
	output, err := command(t, db, "doctor", "--config", file)
	require.Error(t, err)
	require.Regexp(t, `(?s)"queue": .*`+order+`.fifo.*"partner": .* answered 503.*"jobs": every write is synced`, output)
	require.NotContains(t, output, servers.Password)
	output, err = command(t, db, "subscribe", "--config", file, "--consumer", "billing", "--topic", order)
	require.NoError(t, err, output)

	relay := startRelay(t, db.URL, "", "--config", file)
	relay.waitForLog("503 Service Unavailable")
	db.WaitForCount(0, "outbox_events WHERE topic = $1", order)
	output, err = command(t, db, "replay", "--topic", order)
	require.NoError(t, err, output)
	isUp.Store(true)
	db.WaitUntilDrained()
	relay.terminate()
	require.Equal(t, "issued\npaid\n", verified.Logged())
	require.NotContains(t, relay.Logged(), "whsec_")

	subscriber, err := sqs.OpenSubscriber(sqsURL, transports.SubscriberConfig{Consumer: "billing"})
	require.NoError(t, err)
	lag, err := subscriber.Lag(t.Context(), "billing", order)
	require.NoError(t, err)
	client := redis.Client()
	defer client.Close()
	require.Equal(t, []int64{2, 2, 2},
		[]int64{lag, client.LLen(t.Context(), "bull:"+order+":wait").Val(), client.LLen(t.Context(), "bull:invoice:wait").Val()})
}

func TestCompareOnSQSBullMQAndWebhooks(t *testing.T) {
	t.Parallel()
	db, redis := testenv.NewDatabase(t), testenv.Own(t, redistest.Start)
	output, err := command(t, db, slices.Concat(smallComparison, []string{
		"--rate", "10", // On a busy machine, the emulator of SQS never catches up with more.
		"--faults", "cut", "--broker-url", sqstest.Shared(t).URL() + "?visibility_timeout=10s",
		"--broker-url", strings.Replace(redis.URL(), "redis", "bullmq", 1), "--broker-url", "http://" + testenv.UnusedAddress(t),
	})...)
	require.NoError(t, err, output)
	require.Regexp(t, `(?s)SQS +BullMQ +Webhook.*Lost +0 +0 +0\n.*kept +kept +kept`, output)
	requireNothingLeft(t, db, redis)

	var requests atomic.Int64
	inUse := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer inUse.Close()
	output, err = command(t, db, slices.Concat(smallComparison, []string{"--broker-url", inUse.URL})...)
	require.Error(t, err)
	require.Contains(t, output, "needs a free port")
	require.Zero(t, requests.Load())
}
