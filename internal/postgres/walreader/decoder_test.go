package walreader

import (
	"encoding/binary"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/stretchr/testify/require"
)

func TestATransactionThatOutgrowsTheCacheIsLeftToTheTable(t *testing.T) {
	const million = 1_000_000
	c, woken := newCache(1<<20), false
	d := newDecoder(1, c, func() { woken = true })
	d.columns = []func([]byte) error{func([]byte) error {
		d.row.Sequence++
		return nil
	}}
	tuple, held := &pglogrepl.TupleData{Columns: []*pglogrepl.TupleDataColumn{{}}}, 0
	for range million {
		if err := d.insert(tuple); err != nil {
			t.Fatal(err)
		}
		held = max(held, len(d.records))
	}
	require.Positive(t, held)
	require.LessOrEqual(t, held*cost(d.row.record()), c.maxBytes)
	require.False(t, woken)

	commit := binary.BigEndian.AppendUint64(append([]byte{byte(pglogrepl.MessageTypeCommit)}, make([]byte, 17)...), 0)
	require.NoError(t, d.decode(commit))
	require.True(t, woken)
	require.Empty(t, c.records)
	require.EqualValues(t, million, c.base)
}
