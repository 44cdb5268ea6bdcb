package paging_test

import (
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/paging"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAnEventThatIsPublishedBetweenPagesIsListedOnce(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	const publish = `WITH gone AS (DELETE FROM outbox_events RETURNING *)
		INSERT INTO outbox_history (sequence, id, created_at, schema_version, attempts, aggregate_id, event_type, topic, payload)
		SELECT sequence, id, created_at, 1, 0, aggregate_id, event_type, topic, payload FROM gone`
	db.Commit(testenv.Event("t", "k", "old"))
	db.Exec(publish)
	db.Fill("t", "k", 1, paging.Size)
	first, err := paging.Read(t.Context(), db.Store, paging.Query{})
	require.NoError(t, err)
	db.Exec(publish)
	second, err := paging.Read(t.Context(), db.Store, paging.Query{After: first.Next})
	require.NoError(t, err)
	require.Len(t, second.Events, 1)
	require.Equal(t, "old", second.Events[0].Type)
}

func TestAListMergesEveryStatusLatestFirst(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	const events = 4 * paging.Size
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload, created_at)
	         SELECT 't', n, 'e', '{}', now() - interval '1 day' + n * interval '1 second' FROM generate_series(1, $1::integer) n`, events)
	db.Exec(`UPDATE outbox_events SET dead_at = created_at WHERE sequence % 7 = 0`)
	db.Exec(`WITH gone AS (DELETE FROM outbox_events WHERE sequence % 3 = 1 RETURNING *)
	         INSERT INTO outbox_history (sequence, id, created_at, finished_at, schema_version, attempts, aggregate_id, event_type, topic, payload)
	         SELECT sequence, id, created_at, created_at, 1, 0, aggregate_id, event_type, topic, payload FROM gone`)

	var sequences []int64
	for query := (paging.Query{}); ; {
		page, err := paging.Read(t.Context(), db.Store, query)
		require.NoError(t, err)
		for _, listed := range page.Events {
			require.Equal(t, listed.CreatedAt, listed.At)
			sequences = append(sequences, listed.Sequence)
		}
		if query.After = page.Next; page.Next == "" {
			break
		}
		require.True(t, len(page.Events) == paging.Size || !page.SearchedTo.IsZero(), "a short page must say why")
	}
	require.Len(t, slices.Compact(slices.Clone(sequences)), events)
	require.Len(t, sequences, events)
	slices.Reverse(sequences)
	require.True(t, slices.IsSorted(sequences))

	for _, after := range []string{"?", "AA", uuid.NewString()} {
		_, err := paging.Read(t.Context(), db.Store, paging.Query{Status: store.Dead, After: after})
		require.ErrorContains(t, err, "first page")
	}
}
