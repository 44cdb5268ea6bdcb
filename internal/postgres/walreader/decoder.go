package walreader

import (
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

// decoder turns the messages of pgoutput, PostgreSQL's format for logical replication, into event records. At each
// commit it adds the transaction's records to the cache of decoded events, all at once.
type decoder struct {
	tableOID uint32
	cache    *cache
	wake     func()
	types    *pgtype.Map
	// columns has, for each of the table's columns, a function that decodes its value into row. The function is nil for
	// a column that a record does not need.
	columns []func([]byte) error
	row     row
	// sequenceAt is the index of the column "sequence".
	sequenceAt int

	// These describe the transaction that is being decoded. If it has outgrown the cache, its records
	// are dropped, and droppedThrough is their highest sequence: the relay reads those from the table.
	records        []driver.Record
	bytes          int
	droppedThrough int64
}

// row is an event's columns, before their defaults are applied.
type row struct {
	driver.Record
	id                                                  pgtype.UUID
	binary                                              []byte
	replayOf                                            pgtype.Int8
	replayedAt                                          pgtype.Timestamptz
	aggregateType, contentType, traceParent, traceState pgtype.Text
}

func newDecoder(tableOID uint32, cache *cache, wake func()) *decoder {
	return &decoder{tableOID: tableOID, cache: cache, wake: wake, types: pgtype.NewMap()}
}

func (d *decoder) decode(data []byte) error {
	msg, err := pglogrepl.Parse(data)
	switch msg := msg.(type) {
	case *pglogrepl.RelationMessage:
		if msg.RelationID == d.tableOID {
			return d.mapColumns(msg.Columns)
		}
	case *pglogrepl.InsertMessage:
		if msg.RelationID == d.tableOID {
			return d.insert(msg.Tuple)
		}
	case *pglogrepl.CommitMessage:
		if len(d.records) > 0 || d.droppedThrough > 0 {
			d.cache.add(d.records, d.droppedThrough)
			d.records, d.bytes, d.droppedThrough = nil, 0, 0
			d.wake()
		}
	}
	return err
}

// mapColumns sets d.columns from the list of the table's columns, which the server sends before the first insert and
// whenever the columns have changed.
func (d *decoder) mapColumns(columns []*pglogrepl.RelationMessageColumn) error {
	r := &d.row
	targets := map[string]any{
		"sequence": &r.Sequence, "id": &r.id, "created_at": &r.CreatedAt, "checked_size": &r.Size,
		"aggregate_type": &r.aggregateType, "aggregate_id": &r.AggregateID, "event_type": &r.Type, "topic": &r.Topic,
		"schema_version": &r.SchemaVersion, "content_type": &r.contentType, "headers": &r.Headers,
		"traceparent": &r.traceParent, "tracestate": &r.traceState, "payload": &r.Payload, "payload_binary": &r.binary,
		"replay_of": &r.replayOf, "replayed_at": &r.replayedAt,
	}
	d.columns = make([]func([]byte) error, len(columns))
	for i, column := range columns {
		if target, used := targets[column.Name]; used {
			plan := d.types.PlanScan(column.DataType, pgx.BinaryFormatCode, target)
			d.columns[i] = func(value []byte) error { return plan.Scan(value, target) }
			delete(targets, column.Name)
		}
		if column.Name == "sequence" {
			d.sequenceAt = i
		}
	}
	if len(targets) > 0 {
		return errors.New("the publication leaves columns out; publish the whole table")
	}
	return nil
}

// insert adds a row to the transaction's records, or drops them all if the cache could not hold them.
func (d *decoder) insert(tuple *pglogrepl.TupleData) error {
	bytes := d.bytes
	for _, value := range tuple.Columns {
		bytes += len(value.Data)
	}
	mayFit := bytes <= d.cache.maxBytes // If the row cannot fit, only its sequence is decoded, to save copying the payload.
	for i, value := range tuple.Columns {
		if i < len(d.columns) && d.columns[i] != nil && (mayFit || i == d.sequenceAt) {
			if d.columns[i](value.Data) != nil {
				return fmt.Errorf("column %d of an event cannot be decoded", i+1) // pgx's own error would quote the value.
			}
		}
	}
	if mayFit {
		record := d.row.record()
		d.records = append(d.records, record)
		d.bytes += cost(record)
		if d.bytes <= d.cache.maxBytes {
			return nil
		}
	}
	d.records = nil
	d.bytes = d.cache.maxBytes + 1 // No later row of this transaction will fit either.
	d.droppedThrough = max(d.droppedThrough, d.row.Sequence)
	return nil
}

func (r *row) record() driver.Record {
	record := r.Record
	record.ID, record.AggregateType = r.id.Bytes, r.aggregateType.String
	record.TraceParent, record.TraceState = r.traceParent.String, r.traceState.String
	record.Complete(r.binary, r.contentType.String, r.replayOf.Int64, r.replayedAt.Time)
	return record
}
