package bench

import (
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
)

// fill writes a backlog, a thousand events to a transaction. It leaves the statistics alone.
func (t *trial) fill(count int) {
	ctx := t.tb.Context()
	for each := min(1000, 1+8<<20/t.ledger.payloadBytes); count > 0; count -= each {
		events := t.ledger.nextOfAnyKeys(min(each, count))
		require.NoError(t.tb, pgx.BeginFunc(ctx, t.db.Pool, func(tx pgx.Tx) error {
			if t.contender.table == "" {
				return t.contender.insert(ctx, t, tx, events)
			}
			return t.copyIn(tx, events)
		}))
	}
}

// copyIn saves time by telling our table, as the store does, that the events have been checked.
func (t *trial) copyIn(tx pgx.Tx, events []outbox.Event) error {
	columns := plainColumns
	if t.contender.table == ours.table {
		columns = slices.Concat(columns, []string{"topic", "checked_size"})
	}
	_, err := tx.CopyFrom(t.tb.Context(), pgx.Identifier{t.contender.table}, columns, pgx.CopyFromSlice(len(events), func(i int) ([]any, error) {
		e := events[i]
		return append(plainValues(e), e.Destination(), len(e.Payload)+len(e.AggregateID))[:len(columns)], nil
	}))
	return err
}

// drained is what it took to empty a backlog.
type drained struct {
	perSecond float64
	relay     usage
	// These are for each event.
	walBytes, databaseMicroseconds float64
}

// drain fills a backlog, lets the server settle, and empties it with one relay.
func (t *trial) drain(count int) drained {
	t.fill(count)
	t.settle()
	return t.empty(count, 1)
}

// settle does the upkeep that would otherwise fall on the measurement by chance.
func (t *trial) settle() {
	t.db.Exec("VACUUM ANALYZE")
	t.db.Exec("CHECKPOINT")
}

// empty is timed from when the broker has the first events. A peer has finished when it has
// the last, and ours only when it has also recorded that and exited.
func (t *trial) empty(count, relays int) (d drained) {
	wal, cpu := t.walPosition(), t.databaseCPU()
	for range relays {
		t.startRelay()
	}
	first := t.awaitStored()
	if t.contender.table == ours.table {
		d.relay = t.stopRelays()
	}
	d.perSecond = first.perSecond()
	d.walBytes, d.databaseMicroseconds = (t.walPosition()-wal)/float64(count), float64((t.databaseCPU()-cpu).Microseconds())/float64(count)
	if t.contender.table == ours.table {
		require.Zero(t.tb, t.db.Count("outbox_events WHERE aggregate_id LIKE $1", keyPrefix+"%"))
	}
	return d
}
