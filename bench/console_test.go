package bench

import (
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

const deadLetters = 200_000

// fillForConsole makes a history of five million events, of which only the oldest has the type "rare", and dead letters
// with 20 errors, as many at the relays as at a consumer.
func (t *trial) fillForConsole() {
	for part := range 5 {
		t.db.Exec(`
			INSERT INTO outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, aggregate_id, event_type, topic, payload)
			SELECT n, outbox_new_id(), at, at + interval '5 ms', 1, 0, n % 100000, CASE n WHEN 1 THEN 'rare' ELSE 'common' END,
			       'topic' || n % 10, to_json(repeat('x', 254))
			FROM generate_series($1::integer + 1, $2::integer) n, LATERAL (SELECT now() - (5000000 - n) * interval '100 ms' AS at) times`,
			part*million, (part+1)*million)
	}
	t.db.Exec(`SELECT setval('outbox_sequence', 5000000)`)
	t.db.Exec(`INSERT INTO outbox_inbox (consumer, id) SELECT 'billing', id FROM outbox_history WHERE sequence > 4000000`)
	t.db.Exec(`
		INSERT INTO outbox_events (topic, aggregate_id, event_type, payload, checked_size, attempts, last_error, dead_at)
		SELECT 'topic' || n % 10, n, 'common', to_json(repeat('x', 254)), 260, 10, 'refusal-' || n % 20, clock_timestamp()
		FROM generate_series(1, $1::integer) n`, deadLetters)
	t.db.Exec(`INSERT INTO outbox_holds SELECT aggregate_id, topic, sequence, 'infinity' FROM outbox_events`)
	t.db.Exec(`
		INSERT INTO outbox_parked (id, key, dead_at, attempts, holds_key, consumer, topic, aggregate_id, event_type, last_error,
		                           message_id, header_names, header_values, payload)
		SELECT id, md5(aggregate_id)::uuid, clock_timestamp(), 10, true, 'billing', topic, aggregate_id, event_type,
		       'failure-' || sequence % 20, id::text::bytea, '{}', '{}', payload::text::bytea
		FROM outbox_history WHERE sequence > 5000000 - $1::integer`, deadLetters)
	t.db.Exec(`
		INSERT INTO outbox_scheduled (topic, aggregate_id, event_type, payload, deliver_at)
		SELECT 'topic1', n, 'reminder', '{}', now() + interval '1 day' FROM generate_series(1, 100000) n`)
	t.db.Exec("VACUUM ANALYZE")
	t.db.Exec("CHECKPOINT")
}

// openConsole is a console that has read nothing yet, on a pool of its own.
type openConsole struct {
	handler http.Handler
	pool    *pgxpool.Pool
}

func (t *trial) openConsole() openConsole {
	pool, err := pgxpool.New(t.tb.Context(), t.db.URL)
	require.NoError(t.tb, err)
	t.tb.Cleanup(pool.Close)
	events, err := store.New(pool, store.Config{})
	require.NoError(t.tb, err)
	handler, err := console.New(events, console.Config{Authorize: func(*http.Request) console.Access {
		return console.Access{Actor: "bench", MayLook: true, MaySeePayloads: true, MayAct: true}
	}})
	require.NoError(t.tb, err)
	return openConsole{handler, pool}
}

func (c openConsole) get(tb testing.TB, address string) string {
	response := httptest.NewRecorder()
	c.handler.ServeHTTP(response, httptest.NewRequestWithContext(tb.Context(), http.MethodGet, "/"+address, nil))
	return response.Body.String()
}

// BenchmarkConsole times each page on large tables, beside a count of the history. Then it compares what ten open overviews
// ask of the database with what one does.
func BenchmarkConsole(b *testing.B) {
	t := newStage(b, redisInMemory).open(b, oursPolling.named(ours.name), standard)
	t.fillForConsole()
	for range *rounds {
		t.timePages()
	}
	t.countOverviewQueries()
}

func (t *trial) timePages() {
	c := t.openConsole()
	published := testenv.Value[string](t.db, "SELECT id::text FROM outbox_history ORDER BY finished_at DESC LIMIT 1")
	dead := testenv.Value[string](t.db, "SELECT id::text FROM outbox_events LIMIT 1")
	next := regexp.MustCompile(`href="\./(events\?after=[^"]+)"`).FindStringSubmatch(c.get(t.tb, "events"))
	require.NotNil(t.tb, next)
	daysAgo := time.Now().UTC().AddDate(0, 0, -3).Format(time.DateOnly)
	hourAgo := time.Now().UTC().Add(-time.Hour).Format(time.RFC3339)
	var slowest float64
	for _, page := range []struct{ name, address, shows string }{
		{"events", "events", "common"},
		{"next-page", html.UnescapeString(next[1]), "common"},
		{"by-topic", "events?topic=topic3&status=published", "topic3"},
		{"by-time", "events?status=published&until=" + daysAgo, "common"},
		{"by-time-in-any-status", "events?until=" + daysAgo, "after="}, // It may stop among the unpublished rows, and offer to go on.
		{"by-aggregate", "events?aggregate=77", "topic7"},
		{"by-rare-type", "events?type=rare", "after="},
		{"event", "event?id=" + published, "billing"},
		{"dead-event", "event?id=" + dead, "refusal-1"},
		{"aggregate", "aggregate?id=77", "refusal-17"},
		{"dead-groups", "dead", "failure-19"},
		{"one-group", "letters?topic=topic7&error=refusal-17", "refusal-17"},
		{"consumers-group", "letters?consumer=billing&error=failure-17", "failure-17"},
		{"confirm-all", "confirm?do=retry", "200,000"},
		{"confirm-replay", "confirm?do=replay&since=" + hourAgo, "Replay 3"},
		{"scheduled", "scheduled", "reminder"},
	} {
		began := time.Now()
		body := c.get(t.tb, page.address)
		slowest = max(slowest, t.record(page.name+"-ms", milliseconds(time.Since(began))))
		require.Contains(t.tb, body, page.shows, page.name)
	}

	// The overview does not wait long for its first reading, so the time until it has figures is taken as well.
	c = t.openConsole()
	began := time.Now()
	body := c.get(t.tb, "")
	slowest = max(slowest, t.record("overview-ms", milliseconds(time.Since(began))))
	for !strings.Contains(body, "topic9") {
		require.Less(t.tb, time.Since(began), time.Minute)
		body = c.get(t.tb, "")
	}
	t.record("overview-first-figures-ms", milliseconds(time.Since(began)))

	began = time.Now()
	t.db.Exec("SELECT count(*) FROM outbox_history WHERE event_type = 'rare'")
	t.record("scanning-history/slowest-page", milliseconds(time.Since(began))/t.record("slowest-page-ms", slowest))
}

// countOverviewQueries has one viewer of a console and ten of another ask as the page's script does, in the same minute.
func (t *trial) countOverviewQueries() {
	const pause, requests = 2 * time.Second, 30
	one, ten := t.openConsole(), t.openConsole()
	var viewers sync.WaitGroup
	view := func(c openConsole, delay time.Duration) {
		viewers.Go(func() {
			time.Sleep(delay)
			for range requests {
				next := time.After(pause)
				c.get(t.tb, "")
				<-next
			}
		})
	}
	// Readings follow the clock's half minutes. Starting at one gives both consoles the same number of them.
	time.Sleep(time.Until(time.Now().Truncate(30 * time.Second).Add(30 * time.Second)))
	view(one, 0)
	for viewer := range time.Duration(10) {
		view(ten, viewer*pause/10)
	}
	viewers.Wait()
	ofOne := t.record("queries-of-one-overview", float64(one.pool.Stat().AcquireCount()))
	t.record("ten-overviews/one", t.record("queries-of-ten-overviews", float64(ten.pool.Stat().AcquireCount()))/ofOne)
}
