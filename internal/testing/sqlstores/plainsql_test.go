package sqlstores

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/store"
)

func TestPlainSQLWritesTheSameColumnsWithTheSameDefaults(t *testing.T) {
	on(t, withOdd, func(t *testing.T, db *databases.Database) {
		const id = "0190A8B0-0000-7000-8000-00000000000A"
		db.Exec(`INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('1', 'least', '{"z": 1.10,  "a": 2}')`,
			`INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload, payload_binary, headers)
			 VALUES ('order', 1, 'binary', 'null', x'00ff', 'null')`,
			`INSERT INTO outbox_events (id, created_at, aggregate_type, aggregate_id, event_type, topic, schema_version, content_type,
			     headers, traceparent, tracestate, payload)
			 VALUES ('`+id+`', '2030-01-31 12:00:00.25', 'order', '1', 'most', 'own', 3, 'a/b+json', '{"h": "v"}', 'p', 's', '1')`)
		b := &broker{}
		b.relay(t, db.Store, forwarder.Config{})
		sent := map[string]map[string]string{}
		for _, m := range b.await(t, 3) {
			headers := m.Message.Metadata
			headers["topic"], headers["body"] = m.Topic, string(m.Message.Payload)
			sent[headers[outbox.HeaderEventType]] = headers
		}
		require.Subset(t, sent["least"], map[string]string{
			"topic": "events", "body": `{"z": 1.10,  "a": 2}`, "content-type": "application/json", "schema_version": "1",
		})
		require.NoError(t, uuid.Validate(sent["least"]["id"]))
		occurredAt, err := time.Parse(time.RFC3339, sent["least"]["occurred_at"])
		require.NoError(t, err)
		require.WithinDuration(t, time.Now(), occurredAt, 10*time.Minute, "the time is in UTC, whatever the session's zone")
		require.Subset(t, sent["binary"], map[string]string{
			"topic": "order", "aggregate_id": "1", "body": "\x00\xff", "content-type": "application/octet-stream",
		})
		require.Subset(t, sent["most"], map[string]string{
			"id": strings.ToLower(id), "occurred_at": "2030-01-31T12:00:00.25Z", "topic": "own", "schema_version": "3",
			"content-type": "a/b+json", "h": "v", "traceparent": "p", "tracestate": "s",
		})

		awaitCount(t, db, 3, "outbox_log WHERE status = 'published' AND published_at IS NOT NULL AND aggregate_id = '1'")
		require.Equal(t, []string{"events", "order", "own"}, db.Strings("SELECT topic FROM outbox_log ORDER BY sequence"))
		found, err := db.Store.Events(t.Context(), store.Query{Filter: store.Filter{IDs: []uuid.UUID{uuid.MustParse(id)}}})
		require.NoError(t, err)
		require.Len(t, found, 1)
	})
}

// The odd settings include a lax SQL mode, in which MySQL cuts values short instead of refusing them.
func TestABadRowIsRefusedByNameWithoutItsPayload(t *testing.T) {
	long := func(bytes int) string { return "'" + strings.Repeat("x", bytes) + "'" }
	on(t, withOdd, func(t *testing.T, db *databases.Database) {
		for _, c := range []struct{ column, value, says string }{
			{"aggregate_id", "''", "aggregate_id"}, {"aggregate_id", long(1025), "aggregate_id"}, {"aggregate_id", long(5000), "aggregate_id"},
			{"event_type", "''", "event_type"}, {"event_type", long(256), "event_type"},
			{"topic", long(256), "topic"}, {"content_type", long(256), "topic"}, {"tracestate", long(1025), "trace"},
			{"id", "'42'", "(?i)uuid"}, {"id", "'0190a8b0-0000-7000-8000-00000000000g'", "(?i)uuid|unhex"},
			{"id", "'0190a8b0-0000-7000-8000-00000000000-'", "(?i)uuid"},
			{"id", "'0190a8b0-0000-7000-8000-00000000000a-more'", "(?i)uuid|'id'"},
			{"created_at", "'soon'", "created_at|times"}, {"schema_version", "0", "schema_version"},
			{"payload", "NULL", "exactly.one"}, {"payload_binary", "x'00'", "exactly.one"}, {"payload", "'{secret'", "(?i)must.be.json"},
			{"headers", "'[1]'", "headers"}, {"headers", "'{secret'", "headers"}, {"headers", `'{"Event_Type": "x"}'`, "header"},
		} {
			for _, table := range []string{"outbox_events", "outbox_scheduled"} {
				row := map[string]string{"aggregate_id": "'1'", "event_type": "'e'", "payload": `'"secret"'`}
				row[c.column] = c.value
				if table == "outbox_scheduled" {
					row["deliver_at"] = "'2030-01-01'"
				}
				var columns, values []string
				for column, value := range row {
					columns, values = append(columns, column), append(values, value)
				}
				_, err := db.DB.ExecContext(t.Context(),
					"INSERT INTO "+table+" ("+strings.Join(columns, ", ")+") VALUES ("+strings.Join(values, ", ")+")")
				require.Error(t, err, "%s.%s = %.50s", table, c.column, c.value)
				require.Regexp(t, c.says+"|'"+c.column+"'", err.Error())
				require.NotContains(t, err.Error(), "secret")
			}
		}
	})
}

func TestPlainSQLSchedulesReplacesAndCancels(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		now := map[string]string{"mysql": "UTC_TIMESTAMP(6)", "sqlite": "datetime('now')"}[db.Dialect]
		const columns = " INTO outbox_scheduled (name, deliver_at, aggregate_id, event_type, payload) VALUES "
		db.Exec("INSERT"+columns+"('a', '2999-01-01', '1', 'replaced', '{}'), ('b', "+now+", '1', 'cancelled', '{}')",
			"REPLACE"+columns+"('a', "+now+", '1', 'replacement', '{}')",
			"DELETE FROM outbox_scheduled WHERE name = 'b'",
			"INSERT INTO outbox_scheduled (deliver_at, aggregate_id, event_type, payload) VALUES ('2001-01-01', '1', 'unnamed', '{}')")
		waiting, err := db.Store.Events(t.Context(), store.Query{Status: store.Scheduled})
		require.NoError(t, err)
		require.Equal(t, []string{"", "a"}, []string{waiting[0].ScheduleName, waiting[1].ScheduleName})
		b := &broker{}
		b.relay(t, db.Store, forwarder.Config{})
		require.Equal(t, []string{"unnamed", "replacement"}, typesOf(b.await(t, 2)))
	})
}

func TestSQLiteTakesATimeInAnyZone(t *testing.T) {
	on(t, sqlites, func(t *testing.T, db *databases.Database) {
		db.Exec(`INSERT INTO outbox_events (created_at, aggregate_id, event_type, payload) VALUES ('2030-01-31T13:00:00+01:00', 1, 'e', 1)`,
			`INSERT INTO outbox_scheduled (deliver_at, aggregate_id, event_type, payload)
			 VALUES ('2030-01-31T12:00:00.000Z', 1, 'e', 1), ('2040-01-01', 2, 'e', 1)`,
			`UPDATE outbox_scheduled SET deliver_at = '2030-01-31 07:00:00-05:00' WHERE aggregate_id = 2`)
		require.Equal(t, slices.Repeat([]string{"2030-01-31 12:00:00.000"}, 3),
			db.Strings("SELECT created_at FROM outbox_events UNION ALL SELECT deliver_at FROM outbox_scheduled"))
	})
}

func TestTextSurvivesEveryCharacterSetAndDepth(t *testing.T) {
	on(t, withOdd, func(t *testing.T, db *databases.Database) {
		const text = `é 서울 😀 ' \ outbox_events ?`
		payload := strings.Repeat("[", 200) + `"é😀"` + strings.Repeat("]", 200)
		event := outbox.Event{Topic: text, AggregateID: text, Type: text, Payload: []byte(payload), Headers: map[string]string{text: text}}
		later := event
		later.Schedule.Name = text
		db.Commit(event, later)
		b := &broker{}
		b.relay(t, db.Store, forwarder.Config{})
		b.await(t, 2)
		awaitCount(t, db, 2, "outbox_history")
		replayed, err := db.Store.Replay(t.Context(), store.ReplayOptions{Filter: store.Filter{Topic: text, AggregateID: text, Type: text}})
		require.NoError(t, err)
		require.Equal(t, 2, replayed.Queued)
		for _, m := range b.await(t, 4) {
			require.Equal(t, []string{text, text, text, payload}, []string{m.Topic, m.Key, m.Message.Metadata[text], string(m.Message.Payload)})
		}
	})
}

func TestTheLargestPayloadArrivesOrIsRefusedWithTheCure(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		events := db.NewStore(store.Config{MaxPayloadBytes: outbox.MaxPayloadBytes})
		event := outbox.Event{AggregateID: "1", Type: "e", ContentType: "x/y", Payload: bytes.Repeat([]byte{0xff}, outbox.MaxPayloadBytes)}
		tx := db.Begin()
		err := events.EnqueueSQL(t.Context(), tx, event)
		if db.Name == databases.MariaDB.Name { // Its default packet is 16 MiB.
			require.ErrorContains(t, err, "max_allowed_packet")
			require.Error(t, tx.Commit())
			return
		}
		require.NoError(t, errors.Join(err, tx.Commit()))
		b := &broker{}
		b.relay(t, events, forwarder.Config{})
		require.True(t, bytes.Equal(event.Payload, b.await(t, 1)[0].Message.Payload))
		awaitCount(t, db, 1, "outbox_history")
	})
}
