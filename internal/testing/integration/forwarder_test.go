package integration

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

func startRelay(t *testing.T, db *testenv.Database, broker transports.Transport, config forwarder.Config) (stop func()) {
	t.Helper()
	relay, err := forwarder.New(db.Store, broker, config)
	require.NoError(t, err)
	return testenv.Background(t, relay.Run)
}

func TestTheLogDoesNotEndOnARecoveryWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	db, server := testenv.NewDatabase(t), testenv.Own(t, redistest.Start)
	client := server.Client()
	defer client.Close()
	limitMemory := func(limit string) { require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", limit).Err()) }
	var log testenv.Log
	startRelay(t, db, openRedis(t, server.URL()), forwarder.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	for round := range 2 {
		limitMemory("1")
		db.Commit(testenv.Event("t", "k", "e"))
		db.WaitForCount(1, "outbox_relays WHERE report ->> 'broker_error' LIKE '%OOM%'")
		require.Greater(t, strings.LastIndex(log.Logged(), "publishing failed"), strings.LastIndex(log.Logged(), "the broker is back"))
		limitMemory("0")
		db.WaitForCount(0, "outbox_relays WHERE report ->> 'broker_error' IS NOT NULL")
		require.Equal(t, round+1, strings.Count(log.Logged(), "the broker is back"))
		require.EqualValues(t, round+1, client.XLen(t.Context(), "t").Val())
	}
}

func TestAMessageThatWasNeverSentIsNotCountedAsSent(t *testing.T) {
	t.Parallel()
	db, reader := testenv.NewDatabase(t), metric.NewManualReader()
	outcomes := []error{transports.ErrNotSent, transports.ErrNotSent, transports.ErrUnavailable, nil}
	broker := fakeBroker{publish: func(transports.Message) (outcome error) {
		outcome, outcomes = outcomes[0], outcomes[1:]
		return outcome
	}}
	stop := startRelay(t, db, broker, forwarder.Config{
		MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)), Logger: slog.New(slog.DiscardHandler),
	})
	db.Commit(testenv.Event("t", "k", "e"))
	db.WaitUntilDrained()
	stop()

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(context.Background(), &collected))
	sent := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "messaging.client.sent.messages" {
			for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
				failure, _ := point.Attributes.Value("error.type")
				sent[failure.AsString()] += point.Value
			}
		}
	}
	require.Equal(t, map[string]int64{"": 1, "unavailable": 1}, sent)
}

func TestStatusAndTheDoctorNameAThrottleWhileEventsWaitForIt(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	var isWithinQuota atomic.Bool
	startRelay(t, db, fakeBroker{publish: func(transports.Message) error {
		if isWithinQuota.Load() {
			return nil
		}
		return fmt.Errorf("%w: over its quota", transports.ErrThrottled)
	}}, forwarder.Config{Logger: slog.New(slog.DiscardHandler)})
	db.Commit(testenv.Event("t", "k", "e"))
	isNamed := func() bool {
		return slices.ContainsFunc(doctor.Examine(t.Context(), db.Store, doctor.Options{}), func(found finding.Finding) bool {
			return strings.Contains(found.Summary, "slowed down") && strings.Contains(found.Summary, "over its quota")
		})
	}
	testenv.WaitFor(t, "the throttle to be named", isNamed)
	isWithinQuota.Store(true)
	testenv.WaitFor(t, "the throttle to be forgotten", func() bool { return !isNamed() })
}
