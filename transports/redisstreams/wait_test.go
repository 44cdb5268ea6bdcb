package redisstreams_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

// startPair starts a primary and its replica.
func startPair(t *testing.T, settings ...string) (primary, replica *redistest.Server) {
	t.Helper()
	primary = testenv.Own(t, redistest.Start, settings...)
	replica = testenv.Own(t, redistest.Start, append(settings, primary.ReplicaOf())...)
	require.NoError(t, redistest.Group{primary, replica}.AwaitReplicas(t.Context(), 1))
	return primary, replica
}

// sendWithin publishes one batch with a deadline.
func sendWithin(t *testing.T, limit time.Duration, publisher transports.Transport, messages ...transports.Message) []error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return publisher.PublishBatch(ctx, messages)
}

func TestAWriteIsAcknowledgedOnlyOnceAReplicaHasIt(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for _, parameters := range []string{"?wait_replicas=1", "?wait_replicas=1&wait_disk=true"} {
		t.Run(parameters, func(t *testing.T) {
			t.Parallel()
			primary, replica := startPair(t)
			publisher := underTest.Open(t, primary.URL()+parameters)
			tt.Publish(t, publisher, "order", "k", "copied")
			require.Contains(t, payloads(t, connect(t, replica), "order"), "copied")
			require.Contains(t, diagnose(t, publisher), "warning: every replica is waited for")
			require.Contains(t, diagnose(t, underTest.Open(t, primary.URL())), "warning: no write waits for a replica")
			stored := len(payloads(t, connect(t, primary), "order"))

			replica.Freeze()
			for range 3 {
				outcome := sendWithin(t, 3*time.Second, publisher, tt.Message("order", "k", "not copied"))[0]
				require.ErrorIs(t, outcome, transports.ErrUnavailable)
				require.ErrorContains(t, outcome, "0 replicas confirmed the write in time, and wait_replicas is 1")
			}
			require.Len(t, payloads(t, connect(t, primary), "order"), stored+1, "retries store nothing")
			replica.Kill()
			require.ErrorContains(t, underTest.Open(t, primary.URL()+parameters).Ping(t.Context()), "0 replicas confirmed")
			require.Contains(t, diagnose(t, publisher), "problem: 0 replicas are in step, and wait_replicas is 1")

			require.NoError(t, replica.Start(t.Context()))
			tt.Publish(t, publisher, "order", "k", "copied again")
		})
	}
}

func TestAWriteIsAcknowledgedOnlyOnceItIsOnDisk(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start, "appendfsync everysec")
	client, url := connect(t, server), server.URL()+"?wait_disk=true"
	publisher := underTest.Open(t, url)
	for i := range 2 {
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message("order", "k", strconv.Itoa(i))), nil)
	}
	require.Contains(t, diagnose(t, publisher), "ok: every write is synced")

	require.NoError(t, client.ConfigSet(t.Context(), "appendfsync", "no").Err())
	outcome := sendWithin(t, 3*time.Second, publisher, tt.Message("order", "k", "2"))[0]
	require.ErrorContains(t, outcome, "did not sync the write in time")
	require.Contains(t, diagnose(t, underTest.Open(t, url)), "problem: appendfsync is no")
	require.NoError(t, client.ConfigSet(t.Context(), "appendonly", "no").Err())
	underTest.RequireRefused(t, url, "wait_disk needs appendonly yes")

	// This server answers as those before 7.2 do.
	url = testenv.Own(t, redistest.Start, `rename-command waitaof ""`).URL() + "?wait_disk=true"
	underTest.RequireRefused(t, url, "wait_disk needs Redis or Valkey 7.2")
	require.Contains(t, diagnose(t, underTest.Open(t, url)), "problem: writes fail: wait_disk needs Redis or Valkey 7.2")
}
