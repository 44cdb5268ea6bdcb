package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

func TestATopicGetsAsManyFullReadsInARowAsItsWeight(t *testing.T) {
	readsInARow := func(page driver.Page) (reads int) {
		var r round
		r.add(turn{kind: laneScan, credit: 3 * creditPerBatch})
		r.add(turn{kind: mainScan})
		for next, _ := r.next(); next.kind == laneScan; next, _ = r.next() {
			reads++
			r.charge(next, page)
		}
		return reads
	}
	require.Equal(t, 3, readsInARow(driver.Page{Records: make([]driver.Record, 1), More: true}))
	require.Equal(t, 3*creditPerBatch, readsInARow(driver.Page{More: true}), "stepping over other topics costs little")
	require.Equal(t, 1, readsInARow(driver.Page{Records: make([]driver.Record, 1)}))
}
