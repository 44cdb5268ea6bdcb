package compare

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestFiguresFromAKnownHistory(t *testing.T) {
	// Event n is due at n seconds and takes n milliseconds. It comes again later, and a last one is rolled back.
	var records []history.Record
	for n := range time.Duration(101) {
		id, tx := uuid.New(), int64(n)
		records = append(records, history.Record{Kind: history.Enqueued, ID: id, Tx: tx, At: (n + 1) * time.Second})
		if n < 100 {
			records = append(records, history.Record{Kind: history.Committed, Tx: tx},
				history.Record{Kind: history.Delivered, ID: id, At: (n + 1) * (time.Second + time.Millisecond)}, history.Record{Kind: history.Delivered, ID: id, At: time.Hour})
		}
	}
	timings := timingsOf(records)
	latency, distribution := latencyOf(timings)
	require.Equal(t, Latency[float64]{P50: 50, P95: 95, P99: 99, Max: 100}, latency)
	require.Equal(t, Point{0, 1}, distribution[0])
	require.InDelta(t, 1/1.001, consumeRate(timings), 1e-9)
	cleared, count := clearedAt(append(timings, timing{0, undelivered}), 7*time.Second)
	require.Equal(t, 7007*time.Millisecond, cleared)
	require.Equal(t, 7, count)
	backlog := backlogOf(timings, 49900*time.Millisecond, 50300*time.Millisecond)
	require.Equal(t, []Point{{0.099, 0}, {0.1, 1}, {0.149, 1}, {0.15, 0}}, []Point{backlog[99], backlog[100], backlog[149], backlog[150]})
	require.Equal(t, Spread{Median: 2.5, Min: 1, Max: 9}, spreadOf([]float64{9, 1, 3, 2}))
	require.Equal(t, []string{"78,600", "346", "0.052", "1,000"}, []string{formatNumber(78_649), formatNumber(346.2), formatNumber(0.0523), formatNumber(999.7)})
}

func TestWritesThatAreHeldUpAreTimedFromWhenTheyWereDue(t *testing.T) {
	db := testenv.NewDatabase(t)
	broker := target.Broker{CreateTopic: func(context.Context, string) error { return nil }}
	r, err := rig.Open(t.Context(), rig.Config{Database: pgsandbox.Provider{Config: db.Pool.Config()}, Broker: broker, Topics: 1, Keys: 1, Writers: 1, Patience: testenv.Patience, Direct: true})
	require.NoError(t, err)
	defer r.Close()
	// No single writer keeps up with this rate.
	require.NoError(t, r.WriteOnSchedule(t.Context(), rig.Workload{PayloadBytes: 20}, rig.Schedule{Start: r.Journal.Now(), PerSecond: 1_000_000, Count: 50}))
	timings := timingsOf(r.Journal.Records())
	require.Len(t, timings, 50)
	require.InDelta(t, 49*time.Microsecond, timings[49].due-timings[0].due, 2)
	require.Equal(t, 50, db.Count(r.Name+".outbox_events WHERE octet_length(payload::text) = 20"))
}

func TestThePageKeepsAServersWordsAsTextAndLeavesOutAnUnfinishedRun(t *testing.T) {
	broker := Result{Name: "Redis", Durability: target.Durability{Settings: "<script>"}, Recovery: map[string]Spread{}}
	broker.add(Run{Drain: 777, WithoutFaults: history.Verdict{Lost: 3}}, errors.New("<img src=x>"))
	report := Report{Brokers: []Result{broker}}
	require.False(t, report.IsSound())
	var page strings.Builder
	require.NoError(t, report.WriteHTML(&page))
	require.NotRegexp(t, `<script|<img|NaN|777`, page.String())
	require.Regexp(t, `(?s)&lt;img.*Lost</th><td>3<.*BROKEN`, page.String())
}

func TestABrokerThatFailsLaterCostsOnlyItsOwnFigures(t *testing.T) {
	testenv.Slow(t)
	sound, err := target.FromURL(redistest.Shared(t).URL())
	require.NoError(t, err)
	full, deaf := sound, sound
	full.CreateTopic = func(context.Context, string) error { return errors.New("out of topics") }
	deaf.OpenSubscriber = func(target.Dial, string) (message.Subscriber, error) { return nil, errors.New("no consumers") }
	report, err := Compare(t.Context(), Config{
		Database: pgsandbox.Provider{Config: testenv.NewDatabase(t).Pool.Config()}, Brokers: []Candidate{{sound, "sound"}, {full, "full"}, {deaf, "deaf"}},
		Workload: Workload{Events: 100, PayloadBytes: 20, Keys: 5, Topics: 1, Writers: 1, Relays: 1, Rate: 10, Seconds: 0.2, Runs: 1},
		Patience: 5 * time.Second, Progress: func(int, int, string) {},
	})
	require.NoError(t, err)
	require.False(t, report.IsSound())
	rows := report.Table()
	require.Equal(t, []Cell{{Value: "kept"}, {Value: "did not finish"}, {Value: "did not finish"}}, rows[len(rows)-1].Cells)
	require.Contains(t, report.Brokers[1].Problems[0], "out of topics")
	require.Equal(t, []int{0, 100}, []int{report.Brokers[2].Lost, report.Brokers[2].Runs[0].Undelivered})
}
