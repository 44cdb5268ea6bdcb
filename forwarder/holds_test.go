package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

func nonePaused(string) bool { return false }

func allRunningLow(driver.Key) bool { return true }

func draining(keys ...driver.Key) *heldKeys {
	h := newHeldKeys(smallSizes, false, time.Second)
	for _, key := range keys {
		h.startDraining([]driver.HeldKey{{Key: key}}, nonePaused, epoch)
	}
	return &h
}

// readKeys answers the next read of draining keys with a page, and returns the sequences that were admitted.
func readKeys(h *heldKeys, page driver.Page) (admitted []int64) {
	h.finishScan(h.planScan(allRunningLow), page, func(record driver.Record) { admitted = append(admitted, record.Sequence) })
	return admitted
}

func TestADrainingKeysFloorWaitsForOpenWriters(t *testing.T) {
	h := draining(keyA)
	records := []driver.Record{recordOf(keyA, 5, 1), recordOf(keyA, 8, 1)}
	require.Equal(t, []int64{5, 8}, readKeys(h, driver.Page{Floor: 6, Through: []int64{driver.EndOfTable}, Records: records}))
	require.Equal(t, []int64{6}, h.planScan(allRunningLow).Floors, "7 may yet be committed")
}

func TestAHoldIsReleasedOnceItsKeyHasCaughtUpUnlessItFailsAgain(t *testing.T) {
	h := draining(keyA, keyB)
	readKeys(h, driver.Page{Through: []int64{driver.EndOfTable, driver.EndOfTable}})
	require.True(t, h.hasWrites())
	failure := driver.Failure{Reason: "no"}
	h.holdFailed(keyB, failure, epoch)
	holds, releases := h.takeWrites()
	require.Equal(t, []driver.Hold{{Key: keyB, Failure: &failure}}, holds)
	require.Equal(t, []driver.HeldKey{{Key: keyA}}, releases)
	require.False(t, h.hasWrites())
}

func TestAKeyThatFailsDuringItsReadAdmitsNothing(t *testing.T) {
	h := draining(keyA)
	h.holdFailed(keyA, driver.Failure{}, epoch)
	require.Empty(t, readKeys(h, driver.Page{Through: []int64{driver.EndOfTable}, Records: []driver.Record{recordOf(keyA, 5, 1)}}))
	h.takeWrites()
	require.False(t, h.anyDraining())
}

func TestAKeyThatAReadDidNotReachGoesFirstInTheNext(t *testing.T) {
	h := draining(keyA, keyB)
	through := []int64{driver.EndOfTable, driver.EndOfTable}
	readKeys(h, driver.Page{Floor: 9, More: true, Through: through, Records: []driver.Record{recordOf(keyA, 5, 1)}})
	require.False(t, h.hasWrites(), "neither key has caught up")
	require.Equal(t, []driver.HeldKey{{Key: keyB}, {Key: keyA}}, h.planScan(allRunningLow).Keys)
}

func TestAKeyIsReadFromTheStartWhenItsHoldChanges(t *testing.T) {
	h := draining(keyA)
	readKeys(h, driver.Page{Floor: 90, Through: []int64{50}})
	h.startDraining([]driver.HeldKey{{Key: keyA}}, nonePaused, epoch)
	require.Equal(t, []int64{50}, h.planScan(allRunningLow).Floors)
	h.startDraining([]driver.HeldKey{{Key: keyA, DueAt: epoch}}, nonePaused, epoch)
	require.Equal(t, []int64{0}, h.planScan(allRunningLow).Floors)
}

func TestHoldsAreListedOftenOnlyWhileOneIsExpected(t *testing.T) {
	const interval = 100 * time.Millisecond
	h := newHeldKeys(smallSizes, false, interval)
	pauseAfterListing := func(sinceEpoch time.Duration, due ...driver.HeldKey) time.Duration {
		h.startDraining(due, nonePaused, epoch.Add(sinceEpoch))
		return h.listAt.Sub(epoch.Add(sinceEpoch))
	}
	require.Equal(t, idleListFactor*interval, pauseAfterListing(0))

	h.holdFailed(keyA, driver.Failure{RetryIn: time.Minute}, epoch)
	require.True(t, h.wantsList(epoch.Add(interval)))
	require.Equal(t, interval, pauseAfterListing(time.Minute))
	require.Equal(t, idleListFactor*interval, pauseAfterListing(2*time.Minute))
	require.Equal(t, interval, pauseAfterListing(3*time.Minute, driver.HeldKey{Key: keyB}))
}
