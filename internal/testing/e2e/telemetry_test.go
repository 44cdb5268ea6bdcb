package e2e

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	otlptrace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/telemetry"
)

// collector is an OTLP endpoint.
func collector(t *testing.T) (url string, spans <-chan *otlptrace.Span) {
	t.Helper()
	received := make(chan *otlptrace.Span, 100)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		var traces otlptrace.TracesData
		if assert.NoError(t, err) && assert.NoError(t, proto.Unmarshal(body, &traces)) && assert.Equal(t, "/v1/traces", request.URL.Path) {
			for _, span := range traces.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
				received <- span
			}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, received
}

func TestOneTraceRunsFromTheRequestThroughEachBrokerToItsConsumer(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	request, requestSpan := provider.Tracer("shop").Start(t.Context(), "POST /orders")
	origin := requestSpan.SpanContext()
	collectorURL, exported := collector(t)

	onEachBroker(t, func(t *testing.T, url string) {
		db, topic := testenv.NewDatabase(t), testenv.Name()
		subscriber, err := anyStock(url)
		require.NoError(t, err)
		router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
		require.NoError(t, err)
		router.AddMiddleware(telemetry.TraceHandler(provider, "test"))
		handled := make(chan trace.Span, 1)
		router.AddConsumerHandler("consumer", topic, subscriber, func(msg *message.Message) error {
			handled <- trace.SpanFromContext(msg.Context())
			return nil
		})
		go func() { assert.NoError(t, router.Run(t.Context())) }()
		<-router.Running()
		defer router.Close()

		r := startRelay(t, db.URL, url, "--otlp-url", collectorURL)
		tx := db.Begin()
		require.NoError(t, db.Store.Enqueue(request, tx, testenv.Event(topic, "k", "e")))
		require.NoError(t, tx.Commit(request))
		db.WaitUntilDrained()
		r.terminate()

		require.Len(t, exported, 1, "the relay flushes its spans as it stops")
		send, process := <-exported, (<-handled).(sdktrace.ReadOnlySpan)
		require.Equal(t, []string{"send " + topic, "process " + topic}, []string{send.GetName(), process.Name()})
		require.Equal(t, otlptrace.Span_SPAN_KIND_PRODUCER, send.GetKind())
		require.Equal(t, trace.SpanKindConsumer, process.SpanKind())
		require.Equal(t, origin.TraceID().String(), hex.EncodeToString(send.GetTraceId()))
		require.Equal(t, origin.TraceID(), process.SpanContext().TraceID())
		require.Equal(t, origin.SpanID().String(), hex.EncodeToString(send.GetParentSpanId()))
		require.Equal(t, hex.EncodeToString(send.GetSpanId()), process.Parent().SpanID().String())
	})
}

func get(t *testing.T, address, path string) (status int, body string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+path, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func waitForPage(t *testing.T, address, path string, wantStatus int, wantLines ...string) (body string) {
	t.Helper()
	testenv.WaitFor(t, path+" to show "+strings.Join(wantLines, ", "), func() bool {
		var status int
		status, body = get(t, address, path)
		for _, line := range wantLines {
			if !regexp.MustCompile("(?m)" + line).MatchString(body) {
				return false
			}
		}
		return status == wantStatus
	})
	return body
}

func parkDeadLetter(t *testing.T, db *testenv.Database) {
	t.Helper()
	_, err := driver.Of(db.Store).Inbox("inventory").Park(t.Context(), driver.Message{MessageRef: driver.MessageRef{ID: uuid.New(), Topic: "order"}}, &driver.HandlerFailure{Attempts: 1, Dead: true})
	require.NoError(t, err)
}

func TestMetricsAndProbes(t *testing.T) {
	postgres, redis := testenv.Own(t, servers.StartPostgres, "wal_level=logical"), testenv.Own(t, redistest.Start, "proto-max-bulk-len 1mb")
	db, relayAddress, monitorAddress := testenv.DatabaseOn(t, postgres), testenv.UnusedAddress(t), testenv.UnusedAddress(t)
	client := redis.Client()
	defer client.Close()
	require.NoError(t, client.Set(t.Context(), "refusing", "x", 0).Err())
	db.Fill("order", "k", 5, 10)
	db.Exec("UPDATE outbox_events SET " + poison("") + " WHERE sequence = 1")
	db.Fill("refusing", "k", 1, 3)
	parkDeadLetter(t, db)
	report := driver.ConsumerReport{LagMessages: new(int64(7))}
	_, err := driver.Of(db.Store).Inbox("inventory").Subscription("order").Heartbeat(t.Context(), report, time.Hour)
	require.NoError(t, err)
	monitor := exec.CommandContext(t.Context(), raceBuild(t), "monitor", "--database-url", db.URL, "--listen", monitorAddress)
	require.NoError(t, monitor.Start())
	t.Cleanup(func() { _ = monitor.Wait() })
	waitForPage(t, monitorAddress, "/metrics", http.StatusOK, `^outbox_relays 0$`, `^outbox_pending{outbox_topic="order"} 10$`)

	r := startRelay(t, db.URL, redis.URL(), "--listen", relayAddress, "--retention", "1s", "--lease-duration", "2s", "--source", "wal")
	page := waitForPage(t, relayAddress, "/metrics", http.StatusOK,
		`^outbox_relays 1$`, `^outbox_dead{outbox_topic="order"} 1$`, `^outbox_held_keys{outbox_topic="order"} 1$`,
		`^outbox_paused{outbox_topic="refusing"} 1$`, `^outbox_lag_seconds_count{outbox_topic="order"} 8$`,
		`^outbox_dead_lettered_total{outbox_topic="order"} 1$`, `^outbox_pruned_total 8$`,
		`^outbox_relay_source{outbox_source="wal"} 1$`, `^outbox_off_wal 0$`, `^outbox_slot_lag_bytes{outbox_slot="outbox_\d+_\d+"} [1-9]`,
		`^outbox_read_total{outbox_source="table"} [1-9]`,
		`^outbox_inbox_dead{outbox_consumer="inventory",outbox_topic="order"} 1$`,
		`^outbox_inbox_lag{outbox_consumer="inventory",outbox_topic="order"} 7$`,
		`^messaging_client_sent_messages_total{messaging_destination_name="order",.*messaging_system="redis"} 8$`,
		`^messaging_client_sent_messages_total{error_type="rejected",.*} 1$`)
	// The alerts also use what is served only for tenants.
	tenantsAddress := testenv.UnusedAddress(t)
	ofTenants := exec.CommandContext(t.Context(), raceBuild(t), "monitor", "--database-url", db.URL, "--schemas", "public", "--listen", tenantsAddress)
	require.NoError(t, ofTenants.Start())
	t.Cleanup(func() { _ = ofTenants.Wait() })
	page += waitForPage(t, tenantsAddress, "/metrics", http.StatusOK, `^outbox_tenant_unreadable{outbox_tenant="public"} 0$`)
	for _, file := range []string{"alerts.yml", "grafana-dashboard.json"} {
		text, err := os.ReadFile("../../../deploy/" + file)
		require.NoError(t, err)
		names := regexp.MustCompile(`\b(outbox|messaging|error)_[a-z_]+`).FindAllString(string(text), -1)
		require.NotEmpty(t, names)
		for _, name := range names {
			require.Truef(t, regexp.MustCompile(`(?m)^`+name+`[{ ]|[{,]`+name+`=`).MatchString(page), "%s uses %s, which is not served", file, name)
		}
	}

	require.Regexp(t, `(?s)WAL HELD\n+outbox_\d+_\d+ +true .* MiB.*SOURCE.* 64 +wal `, succeed(t, db, "status"))

	waitForPage(t, relayAddress, "/readyz", http.StatusOK)
	redis.Kill()
	waitForPage(t, relayAddress, "/readyz", http.StatusServiceUnavailable, "broker unavailable")
	require.NoError(t, redis.Start(t.Context()))
	postgres.Kill()
	waitForPage(t, relayAddress, "/readyz", http.StatusServiceUnavailable, "holds no lease")
	waitForPage(t, monitorAddress, "/readyz", http.StatusServiceUnavailable)
	waitForPage(t, relayAddress, "/healthz", http.StatusOK)
	require.NotContains(t, waitForPage(t, relayAddress, "/metrics", http.StatusOK), "outbox_relays")
	require.NoError(t, postgres.Start(t.Context()))
	waitForPage(t, relayAddress, "/readyz", http.StatusOK)
	r.kill()
	waitForPage(t, monitorAddress, "/metrics", http.StatusOK, `^outbox_relays 0$`)
}

func TestAlertRules(t *testing.T) {
	promtool, err := servers.Promtool()
	require.NoError(t, err)
	for _, args := range [][]string{{"check", "rules", "../../../deploy/alerts.yml"}, {"test", "rules", "../../../deploy/alerts_test.yml"}} {
		output, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		require.NoError(t, err, string(output))
	}
}
