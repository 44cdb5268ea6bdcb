package bench

import (
	"context"
	"maps"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/postgres/debezium"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// debeziumPeer is Debezium at its best: on a table with no more than its event router needs,
// with large batches, and with nothing to record in the database.
var debeziumPeer = contender{
	name: "debezium", table: "outbox",
	prepare: func(t *trial) {
		t.db.Exec(`CREATE TABLE outbox (sequence bigserial PRIMARY KEY, id uuid, aggregate_type text, aggregate_id text, event_type text, payload json);
			CREATE PUBLICATION outbox FOR TABLE outbox`)
	},
	connect: func(t *trial) *kafkatest.Debezium {
		t.tb.Setenv("_JAVA_OPTIONS", "-Xms2g -Xmx2g")
		connector, err := debezium.For(store.Config{}, "")
		require.NoError(t.tb, err)
		maps.DeleteFunc(connector.Config, func(name, _ string) bool {
			return strings.HasPrefix(name, "heartbeat.") || strings.HasPrefix(name, "snapshot.") || strings.HasPrefix(name, "value.converter.") ||
				name == "column.exclude.list"
		})
		maps.Copy(connector.Config, map[string]string{
			"publication.name": "outbox", "table.include.list": "public.outbox", "slot.name": t.db.Name,
			"max.batch.size": "8192", "max.queue.size": "32768", "poll.interval.ms": "1",
			"value.converter":                  "org.apache.kafka.connect.storage.StringConverter",
			"transforms.outbox.route.by.field": "aggregate_type", "transforms.outbox.table.field.event.payload": "payload",
			"transforms.outbox.table.fields.additional.placement": "id:header:_watermill_message_uuid,event_type:header,aggregate_id:header,sequence:header",
		})
		return testenv.Own(t.tb, func(ctx context.Context, settings ...string) (*kafkatest.Debezium, error) {
			return kafkatest.StartConnector(ctx, t.broker.(kafkaBroker).Server, t.db.URL, connector, settings...)
		}, "producer.batch.size=524288", "producer.linger.ms=0", "producer.acks=all")
	},
}

// oursThroughDebezium is our table with the connector that `outbox debezium config` writes.
var oursThroughDebezium = contender{
	name: "outbox-debezium", table: ours.table, enqueue: ours.enqueue,
	prepare: func(t *trial) {
		migrateWithoutNotify(t)
		require.NoError(t.tb, t.db.Store.SetDebezium(t.tb.Context(), true))
	},
	connect: func(t *trial) *kafkatest.Debezium {
		return testenv.Own(t.tb, func(ctx context.Context, _ ...string) (*kafkatest.Debezium, error) {
			return kafkatest.StartDebezium(ctx, t.broker.(kafkaBroker).Server, t.db.URL, "")
		})
	},
}
