package integration

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/routing"
)

func TestABrokerThatIsDownHoldsBackOnlyItsTopics(t *testing.T) {
	up, down, db := testenv.Own(t, redistest.Start), testenv.Own(t, redistest.Start), testenv.NewDatabase(t)
	router, err := routing.New(routing.Config{
		Brokers: map[string]transports.Transport{"a": openRedis(t, up.URL()), "b": openRedis(t, down.URL())},
		Routes:  []routing.Route{{Topic: "alone", To: []string{"a"}}, {Topic: "mirrored", To: []string{"a", "b"}}},
	})
	require.NoError(t, err)
	down.Kill()
	db.Fill("mirrored", "k", 10, 100)
	db.Fill("unrouted", "k", 1, 1)
	startRelay(t, db, router, forwarder.Config{MaxAttempts: 1, Logger: slog.New(slog.DiscardHandler)})
	testenv.WaitFor(t, "the topic to be paused", func() bool {
		status, err := db.Store.Status(t.Context())
		require.NoError(t, err)
		return strings.Contains(status.Topics[0].PausedBecause, `broker "b"`)
	})
	length := func(server *redistest.Server, stream string) int64 {
		client := server.Client()
		defer client.Close()
		return client.XLen(t.Context(), stream).Val()
	}
	before := length(up, "mirrored")
	db.Fill("alone", "k", 10, 3000)
	db.WaitForCount(3000, "outbox_history")
	require.Equal(t, before, length(up, "mirrored"), "the mirror that is up gets no more duplicates")
	require.Equal(t, 101, db.Count("outbox_log WHERE status = 'pending' AND attempts = 0"))

	require.NoError(t, down.Start(t.Context()))
	db.WaitForCount(1, "outbox_events")
	require.EqualValues(t, 100, length(down, "mirrored"))
	require.Zero(t, length(down, "alone"))

	client := down.Client()
	defer client.Close()
	require.NoError(t, client.SetArgs(t.Context(), "mirrored", "text", redis.SetArgs{}).Err())
	var problems []string
	for _, found := range doctor.Examine(t.Context(), db.Store, doctor.Options{Broker: router, Topics: []string{"mirrored"}}) {
		if found.Level == finding.Problem {
			problems = append(problems, found.Summary)
		}
	}
	require.Regexp(t, `(?s)"unrouted" has no route.*broker "b": .*mirrored`, strings.Join(problems, "\n"))
}
