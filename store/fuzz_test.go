package store_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// The rules for headers stand twice, in Go and in the table. Whatever passes either must reach the wire unchanged.
func FuzzHeaders(f *testing.F) {
	for _, seed := range [][2]string{
		{"tenant", "acme"}, {"", ""}, {"Content-Type", "x"}, {"İd", "x"}, {"a\"\\b\u2028", "<\x1b\r\n>"}, {"n", "\x00"}, {"\xff", "v"},
		{strings.Repeat("n", 256), "v"}, {"n", strings.Repeat("v", outbox.MaxHeadersBytes)},
	} {
		f.Add(seed[0], seed[1])
	}
	url := testenv.NewDatabase(f).URL
	pool := testenv.Pool(f, url)
	events, err := store.New(pool, store.Config{})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, name, value string) {
		ctx := t.Context()
		tx, err := pool.Begin(ctx)
		require.NoError(t, err)
		defer tx.Rollback(ctx)
		event := testenv.Event("t", "k", "e")
		event.Headers = map[string]string{name: value}
		refusal := events.Enqueue(ctx, tx, event)
		if refusal != nil {
			require.ErrorIs(t, refusal, outbox.ErrInvalidEvent)
		}
		_, err = tx.Exec(ctx, `INSERT INTO outbox_events (aggregate_id, event_type, payload, headers)
			VALUES ('k', 'e', '{}', jsonb_build_object($1::text, $2::text))`, name, value)
		require.Equal(t, refusal == nil, err == nil, "Go says %v, and the table %v", refusal, err)
		if err != nil {
			return
		}
		rows, _ := tx.Query(ctx, "SELECT headers::text FROM outbox_events")
		stored, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(t, err)
		require.Len(t, stored, 2)
		for _, headers := range stored {
			sent, err := wire.Message(&driver.Record{Headers: []byte(headers)}, "")
			require.NoError(t, err)
			require.Equal(t, value, sent.Message.Metadata[name])
			require.Len(t, sent.Message.Metadata, 9)
		}
	})
}

// A mapping is either refused with the old row left alone, or moves the row with its values.
func FuzzImportMapping(f *testing.F) {
	for _, seed := range [][2]string{
		{"header.tenant", "Tenant"}, {"header.x'); --", `a"; DROP TABLE old; --`}, {"topic", "outbox_$1 {where} %s"}, {"header.ID", "c"},
		{"header.", "c"}, {"created_at", "c"}, {"headers", "c"}, {"header.\x00", "c"}, {"header.imported_from", "c"},
		{"header.tenant", `c."a.b".d`},
	} {
		f.Add(seed[0], seed[1])
	}
	pool := testenv.Pool(f, testenv.NewDatabase(f).URL)
	events, err := store.New(pool, store.Config{})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, ours, theirs string) {
		ctx := t.Context()
		_, err := pool.Exec(ctx, "DELETE FROM outbox_events; DROP TABLE IF EXISTS old")
		require.NoError(t, err)
		_, err = pool.Exec(ctx, `CREATE TABLE old AS SELECT 'k' AS aggregate_id, 'e' AS event_type, '{}' AS payload, 'carried' AS `+pgx.Identifier{theirs}.Sanitize())
		var refused *pgconn.PgError
		if errors.As(err, &refused) && (pgerrcode.IsSyntaxErrororAccessRuleViolation(refused.Code) || pgerrcode.IsDataException(refused.Code)) {
			t.Skip("PostgreSQL has no such column name")
		}
		require.NoError(t, err)
		_, refusal := events.Import(ctx, store.ImportOptions{Table: "old", All: true, Columns: map[string]string{ours: theirs}})
		var left, moved int
		require.NoError(t, pool.QueryRow(ctx, `SELECT (SELECT count(*) FROM old),
			(SELECT count(*) FROM outbox_events e WHERE e::text LIKE '%carried%' OR payload_binary = 'carried')`).Scan(&left, &moved))
		if refusal != nil {
			require.Equal(t, []int{1, 0}, []int{left, moved}, refusal)
			require.NotContains(t, refusal.Error(), "SQLSTATE 42601", "a name was taken for SQL")
		} else {
			require.Equal(t, []int{0, 1}, []int{left, moved})
		}
	})
}
