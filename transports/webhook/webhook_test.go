package webhook_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/webhook"
)

func secretOf(b byte, size int) string {
	return "whsec_" + base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{b}, size))
}

var goodSecret = secretOf(0xff, 64)

// privateTail is what no error may quote.
const privateTail = "/hooks/" + servers.Password + "?token=" + servers.Password

func open(t *testing.T, url string, config webhook.Config) *webhook.Publisher {
	t.Helper()
	if config.Secrets == nil {
		config.Secrets = []string{goodSecret}
	}
	publisher, err := webhook.New(url, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, publisher.Close()) })
	return publisher
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL + privateTail
}

// record returns an endpoint's URL, and its requests with their bodies in memory.
func record(t *testing.T) (string, <-chan *http.Request) {
	t.Helper()
	requests := make(chan *http.Request, 100)
	return serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r = r.Clone(t.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		requests <- r
	}), requests
}

func sendOne(t *testing.T, transport transports.Transport) error {
	t.Helper()
	err := tt.Send(t, transport, tt.Message("t", "k", `"a payload"`))[0]
	require.NotContains(t, fmt.Sprint(err), servers.Password)
	require.NotContains(t, fmt.Sprint(err), "a payload")
	return err
}

func requireUnclassified(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	for _, class := range []error{
		transports.ErrUnavailable, transports.ErrPartitionUnavailable, transports.ErrTopicRefused,
		transports.ErrRejected, transports.ErrNotSent,
	} {
		require.NotErrorIs(t, err, class)
	}
}

func TestAnEventsHeadersArriveAndCannotSteerTheRequest(t *testing.T) {
	endpoint, requests := record(t)
	publisher := open(t, strings.Replace(endpoint, "://", "://shop:p%2Fw@", 1), webhook.Config{})
	sent := tt.Message("주문 %", "k", "x")
	maps.Copy(sent.Message.Metadata, map[string]string{
		"Host": "elsewhere", "Authorization": "Bearer x", "webhook-id": "forged", "Content-Length": "0", "a b&c": "1\r\nEvil: 서울+",
		"empty": "", outbox.HeaderContentType: "text/plain; charset=utf-8", outbox.HeaderTraceParent: "00-1-2-01",
	})
	tt.RequireOutcomes(t, tt.Send(t, publisher, sent), nil)
	got := <-requests
	user, password, _ := got.BasicAuth()
	require.Equal(t, []string{"POST", endpoint, "shop", "p/w"}, []string{got.Method, "http://" + got.Host + got.RequestURI, user, password})
	for name, want := range map[string]string{
		"Webhook-Id": sent.Message.UUID, "Evil": "", "Content-Type": "text/plain; charset=utf-8", "Traceparent": "00-1-2-01",
		"Outbox-Topic": "%EC%A3%BC%EB%AC%B8%20%25", "Outbox-Event-Type": "tested",
	} {
		require.Equal(t, want, got.Header.Get(name))
	}
	headers, err := url.ParseQuery(got.Header.Get("Outbox-Headers"))
	require.NoError(t, err)
	require.Len(t, headers, len(sent.Message.Metadata))
	for name, want := range sent.Message.Metadata {
		require.Equal(t, []string{want}, headers[name])
	}

	sent.Message.Metadata[outbox.HeaderContentType] = "text/plain\r\nEvil: 1"
	tt.RequireOutcomes(t, tt.Send(t, publisher, sent), transports.ErrRejected)
}

func TestEachStatusHasItsOutcome(t *testing.T) {
	elsewhere, strayRequests := record(t)
	answer := func(status int) (*webhook.Publisher, error) {
		publisher := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", elsewhere)
			w.WriteHeader(status)
			_, _ = io.Copy(w, r.Body)
		}), webhook.Config{})
		return publisher, sendOne(t, publisher)
	}
	for status, want := range map[int]error{
		200: nil, 202: nil, 204: nil, 413: transports.ErrRejected, 431: transports.ErrRejected, 429: transports.ErrUnavailable,
	} {
		_, err := answer(status)
		require.ErrorIs(t, err, want, status)
	}
	for _, status := range []int{301, 302, 307, 308, 400, 401, 403, 404, 409, 410, 422, 500, 502, 503, 504} {
		publisher, err := answer(status)
		requireUnclassified(t, err)
		require.ErrorContains(t, err, strconv.Itoa(status))
		require.ErrorIs(t, publisher.Ping(t.Context()), errors.ErrUnsupported, "an answer does not show that events are taken")
	}
	require.Empty(t, strayRequests, "a redirect was followed")
}

func TestSomeStatusesCountOnlyIfTheAnswerBeforeAgrees(t *testing.T) {
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status, _ := strconv.Atoi(string(body))
		w.WriteHeader(status)
	})
	good := tt.Message("t", "good", "200")
	for _, status := range []string{"410", "503"} {
		publisher, bad := open(t, echo, webhook.Config{}), tt.Message("t", "bad", status)
		requireUnclassified(t, tt.Send(t, publisher, bad)[0])
		requireUnclassified(t, tt.Send(t, publisher, bad)[0])
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message("t", "other", status)), transports.ErrUnavailable)
	}
	publisher := open(t, echo, webhook.Config{})
	tt.RequireOutcomes(t, tt.Send(t, publisher, good), nil)
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message("t", "a", "422")), transports.ErrRejected)
	requireUnclassified(t, tt.Send(t, publisher, tt.Message("t", "b", "422"))[0])
}

func TestAReplyThatEchoesTheRequestStaysOutOfErrors(t *testing.T) {
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n\r\n", r.RequestURI)
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	})
	require.ErrorContains(t, sendOne(t, open(t, echo, webhook.Config{})), "is not HTTP")
}

func TestNothingIsSentUntilRetryAfterHasPassed(t *testing.T) {
	var requests atomic.Int64
	asking := func(retryAfter string) *webhook.Publisher {
		requests.Store(0)
		return open(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if requests.Add(1) == 1 {
				w.Header().Set("Retry-After", retryAfter)
				w.WriteHeader(http.StatusInternalServerError)
			}
		}), webhook.Config{})
	}
	for retryAfter, wait := range map[string]string{
		"120": "for 2m0s", "9999999999999999999": "for 1h0m0s", time.Now().Add(30*time.Minute + 50*time.Second).UTC().Format(http.TimeFormat): "for 30m",
	} {
		publisher := asking(retryAfter)
		for _, err := range []error{sendOne(t, publisher), sendOne(t, publisher), publisher.Ping(t.Context())} {
			require.ErrorIs(t, err, transports.ErrUnavailable)
			require.ErrorContains(t, err, wait)
		}
		require.EqualValues(t, 1, requests.Load())
	}
	requireUnclassified(t, sendOne(t, asking("soon")))

	publisher, began := asking("1"), time.Now()
	testenv.WaitFor(t, "the wait to end", func() bool { return sendOne(t, publisher) == nil })
	require.GreaterOrEqual(t, time.Since(began), time.Second)
	require.EqualValues(t, 2, requests.Load())
}

func TestTimeAndTheReplysSizeAreBounded(t *testing.T) {
	hanging := open(t, serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}), webhook.Config{Concurrency: 1})
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	outcomes := hanging.PublishBatch(ctx, []transports.Message{tt.Message("t", "a", "{}"), tt.Message("t", "b", "{}")})
	requireUnclassified(t, outcomes[0])
	require.ErrorContains(t, outcomes[0], "in time")
	require.ErrorIs(t, outcomes[1], transports.ErrNotSent)

	for name, chunk := range map[string][]byte{"endless": make([]byte, 1<<20), "stalled": nil} {
		hungUp := make(chan struct{})
		publisher := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_ = http.NewResponseController(w).Flush()
			for chunk != nil && r.Context().Err() == nil {
				_, _ = w.Write(chunk)
			}
			<-r.Context().Done()
			close(hungUp)
		}), webhook.Config{})
		require.NoError(t, publisher.PublishBatch(t.Context(), []transports.Message{tt.Message("t", "a", "{}")})[0], name)
		<-hungUp
	}

	verbose := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Padding", strings.Repeat("x", 100<<10)) })
	require.ErrorContains(t, sendOne(t, open(t, verbose, webhook.Config{})), "exceeded")
}

func TestAnEndpointThatCannotBeReachedIsAnOutage(t *testing.T) {
	secure := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer secure.Close()
	for address, cause := range map[string]string{"http://" + testenv.UnusedAddress(t): "refused", secure.URL: "certificate"} {
		publisher := open(t, address+privateTail, webhook.Config{})
		for _, err := range []error{sendOne(t, publisher), publisher.Ping(t.Context())} {
			require.ErrorIs(t, err, transports.ErrUnavailable)
			require.ErrorContains(t, err, cause)
		}
		findings := testenv.Findings(t, publisher.Diagnose(t.Context(), nil))
		require.Contains(t, findings, cause)
		require.NotContains(t, findings, servers.Password)
	}
	trusting := open(t, secure.URL, webhook.Config{HTTPTransport: secure.Client().Transport.(*http.Transport)})
	require.NoError(t, sendOne(t, trusting))
	require.NoError(t, trusting.Close())
	require.ErrorIs(t, sendOne(t, trusting), transports.ErrUnavailable)
}

func TestABrokenConnectionIsAnOutageOnlyIfTheServerHasGoneToo(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); string(body) {
		case "stop":
			_ = server.Listener.Close()
			panic(http.ErrAbortHandler)
		case "hang up":
			panic(http.ErrAbortHandler)
		}
	})
	server.Config.SetKeepAlivesEnabled(false) // No connection outlives the listener.
	server.Start()
	defer server.Close()
	publisher := open(t, server.URL, webhook.Config{})
	require.NoError(t, sendOne(t, publisher))
	requireUnclassified(t, tt.Send(t, publisher, tt.Message("t", "a", "hang up"))[0])
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message("t", "b", "stop")), transports.ErrUnavailable)
}

func TestAPingDoesNotReachTheHandler(t *testing.T) {
	for _, hasHTTP2 := range []bool{false, true} {
		var requests atomic.Int64
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
		server.EnableHTTP2 = hasHTTP2
		server.StartTLS()
		t.Cleanup(server.Close)
		publisher := open(t, server.URL+privateTail, webhook.Config{HTTPTransport: server.Client().Transport.(*http.Transport)})
		require.ErrorIs(t, publisher.Ping(t.Context()), errors.ErrUnsupported)
		require.NoError(t, sendOne(t, publisher))
		require.EqualValues(t, 1, requests.Load())
	}
}

func TestTheDoctorWarnsOfPlainHTTPAndOfARedirect(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/moved", http.StatusMovedPermanently))
	defer server.Close()
	viaProxy := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: server.Listener.Addr().String()})}
	findings := testenv.Findings(t, open(t, "http://shop.invalid", webhook.Config{HTTPTransport: viaProxy}).Diagnose(t.Context(), nil))
	require.Contains(t, findings, "unencrypted")
	require.Contains(t, findings, "give the final URL")
	require.NotContains(t, testenv.Findings(t, open(t, server.URL, webhook.Config{}).Diagnose(t.Context(), nil)), "unencrypted")
}

func TestMistakesAreNamed(t *testing.T) {
	t.Setenv("OUTBOX_WEBHOOK_SECRET", "")
	const good = "https://shop.invalid" + privateTail
	for _, mistake := range []struct {
		url, secret, want string
		concurrency       int
	}{
		{url: good, want: "set OUTBOX_WEBHOOK_SECRET"},
		{url: good, secret: servers.Password, want: "secret 1 is not whsec_"},
		{url: good, secret: goodSecret + " " + secretOf(1, 23), want: "secret 2"},
		{url: good, secret: secretOf(1, 65), want: "24 to 64 bytes"},
		{url: good, secret: goodSecret, concurrency: 1001, want: "Concurrency"},
		{url: "shop.invalid" + privateTail, secret: goodSecret, want: "no scheme"},
		{url: "https://a.invalid,b.invalid", secret: goodSecret, want: "several hosts"},
		{url: "https://shop.invalid/{topic}", secret: goodSecret, want: "placeholder"},
		{url: "https://sqs.eu-west-1.amazonaws.com/1/order.fifo", secret: goodSecret, want: "sqs://REGION"},
		{url: good + " x", secret: goodSecret, want: "%20"},
		{url: "https://shop:12/" + servers.Password + "@shop.invalid", secret: goodSecret, want: "percent-encode"},
	} {
		_, err := webhook.New(mistake.url, webhook.Config{Secrets: strings.Fields(mistake.secret), Concurrency: mistake.concurrency})
		require.ErrorContains(t, err, mistake.want)
		require.NotContains(t, err.Error(), servers.Password)
	}
}
