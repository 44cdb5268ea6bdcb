package store_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestTablesOutsideTheSearchPathAreNamed(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	require.ErrorContains(t, db.Store.CheckSchema(t.Context()), "there is no table outbox_events")
	require.NoError(t, newStore(t, db.URL, store.Config{Schema: "Shop"}).Migrate(t.Context()))

	for _, config := range []store.Config{{}, {Schema: "shop"}} {
		err := newStore(t, db.URL, config).CheckSchema(t.Context())
		require.ErrorIs(t, err, outbox.ErrSchemaMissing)
		require.ErrorContains(t, err, `there is one in the schema "Shop"; name that with --schema`)
	}
	require.ErrorContains(t, newStore(t, db.URL, store.Config{TablePrefix: "other_"}).CheckSchema(t.Context()), "check the table prefix")
	require.ErrorContains(t, db.Store.Enqueue(t.Context(), db.Begin(), testenv.Event("t", "k", "e")), "search_path")
}

func TestJSONNullBesideABinaryPayloadIsNoPayload(t *testing.T) {
	db := testenv.NewDatabase(t)
	const insert = "INSERT INTO outbox_events (aggregate_id, event_type, payload, payload_binary) VALUES "
	db.Exec(insert + `('k', 'binary', ' null', '\x0102'), ('k', 'json', 'null', NULL)`)
	records := scanAll(t, join(t, db.Store)).Records
	require.Equal(t, []byte{1, 2}, records[0].Payload)
	require.Equal(t, "application/octet-stream", records[0].ContentType)
	require.Equal(t, "null", string(records[1].Payload))

	_, err := db.Pool.Exec(t.Context(), insert+`('k', 'both', '"null"', '\x01')`)
	require.ErrorContains(t, err, "exactly one of payload and payload_binary")
}

func TestACharacterThatTheDatabaseLacksComesWithItsCure(t *testing.T) {
	db := testenv.Latin1Database(t)
	require.ErrorContains(t, db.Store.Enqueue(t.Context(), db.Begin(), testenv.Event("t", "주문", "e")), "a database with the encoding UTF8")
}
