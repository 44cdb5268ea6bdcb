package e2e

import (
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestTheWireFormat(t *testing.T) {
	const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	payloads := map[string]string{
		"{\"z\" :1,\n\t\"a\":[ 1.10 ],\"a\":null}\r\n":            "application/json",
		`{"이름":"김민수","nul":"\u0000","n":12345678901234567890123}`: "application/json",
		"\x00\xff\xfe\r\n\\":            "application/x-protobuf",
		"":                              "text/plain",
		string(make([]byte, 1_000_000)): "application/octet-stream",
	}
	headers := map[string]string{}
	for i := range 64 { // As much as is allowed.
		headers["헤더"+strconv.Itoa(10+i)] = strings.Repeat("v", 248)
	}
	onEachBroker(t, func(t *testing.T, url string) {
		db, topic := testenv.NewDatabase(t), testenv.Name()
		next, stop := anyStock.Subscribe(t, url, "shop."+topic)
		defer stop()
		startRelay(t, db.URL, url, "--topic-prefix", "shop.")
		ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": traceParent, "tracestate": "a=b"})
		for payload, contentType := range payloads {
			event := outbox.Event{
				ID: uuid.New(), AggregateType: topic, AggregateID: "주문-1", Type: "order.paid", SchemaVersion: 3,
				Payload: []byte(payload), ContentType: contentType, Headers: headers,
			}
			tx := db.Begin()
			require.NoError(t, db.Store.Enqueue(ctx, tx, event))
			require.NoError(t, tx.Commit(ctx))
			msg := next()
			require.Equal(t, event.ID.String(), msg.UUID)
			require.True(t, payload == string(msg.Payload), "the %s payload changed", contentType) //nolint:testifylint // No megabyte diffs.
			want := maps.Clone(headers)
			maps.Copy(want, map[string]string{
				"id": msg.UUID, "event_type": "order.paid", "aggregate_type": topic, "aggregate_id": "주문-1",
				"occurred_at":    testenv.Value[time.Time](db, "SELECT created_at FROM outbox_log WHERE id = $1", event.ID).UTC().Format(time.RFC3339Nano),
				"sequence":       testenv.Value[string](db, "SELECT sequence::text FROM outbox_log WHERE id = $1", event.ID),
				"schema_version": "3", "content-type": contentType, "traceparent": traceParent, "tracestate": "a=b",
			})
			require.Equal(t, want, map[string]string(msg.Metadata))
		}
	})
}
