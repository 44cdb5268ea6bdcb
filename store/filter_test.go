package store_test

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestAChangeToEveryEventMustBeAskedFor(t *testing.T) {
	db, ctx := testenv.NewDatabase(t), t.Context()
	db.Fill("t", "k", 2, 2)
	db.Exec("UPDATE outbox_events SET dead_at = now()")

	var noneFound []uuid.UUID
	for _, filter := range []store.Filter{{IDs: noneFound}, {IDs: noneFound, Consumer: "billing"}, {FinishedAsOf: time.Now()}} {
		_, err := db.Store.DiscardDead(ctx, filter)
		require.ErrorContains(t, err, "set All")
		_, err = db.Store.RetryDead(ctx, filter)
		require.ErrorContains(t, err, "set All")
	}
	dead, err := db.Store.CountDead(ctx, store.Filter{})
	require.NoError(t, err)
	require.EqualValues(t, 2, dead)

	discarded, err := db.Store.DiscardDead(ctx, store.Filter{All: true, Topic: "other"})
	require.NoError(t, err)
	require.Zero(t, discarded, "All must not widen a selection")
	discarded, err = db.Store.DiscardDead(ctx, store.Filter{All: true})
	require.NoError(t, err)
	require.EqualValues(t, 2, discarded)

	replay := store.ReplayOptions{Filter: store.Filter{IDs: noneFound}, Discarded: true}
	_, err = db.Store.Replay(ctx, replay)
	require.ErrorContains(t, err, "set All")
	replay.All = true
	replayed, err := db.Store.Replay(ctx, replay)
	require.NoError(t, err)
	require.Equal(t, 2, replayed.Queued)
}
