package console

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// scriptPause is how long the script waits between its requests.
const scriptPause = 2 * time.Second

func TestTenVisitorsCauseNoMoreReadingsThanOne(t *testing.T) {
	readings := func(visitors int, takes time.Duration) (count int64) {
		synctest.Test(t, func(*testing.T) {
			var reads atomic.Int64
			s := shared[int]{slot: statusSlot, timeout: time.Minute, read: func(context.Context, int) (int, error) {
				time.Sleep(takes)
				return int(reads.Add(1)), nil
			}}
			var visiting sync.WaitGroup
			for i := range visitors {
				visiting.Go(func() {
					time.Sleep(time.Duration(i) * scriptPause / 10)
					for range 300 {
						s.peek()
						time.Sleep(scriptPause)
					}
				})
			}
			visiting.Wait()
			time.Sleep(time.Hour) // Nothing is read while nobody looks.
			count = reads.Load()
		})
		return count
	}
	for _, takes := range []time.Duration{10 * time.Millisecond, time.Second} {
		one := readings(1, takes)
		require.InDelta(t, one, readings(10, takes), 1)
		require.LessOrEqual(t, time.Duration(one)*takes*restFactor, 300*scriptPause, "a slow reading must leave the database rest")
		require.GreaterOrEqual(t, one, int64(100))
	}
}

func TestAFailedReadingKeepsTheLastValueAndAnActionEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failure error
		s := shared[int]{slot: statusSlot, timeout: time.Minute, read: func(_ context.Context, last int) (int, error) {
			return last + 1, failure
		}}
		require.Equal(t, 1, s.get(t.Context()).value)
		require.Equal(t, 1, s.get(t.Context()).value)
		s.expire()
		require.Equal(t, 2, s.get(t.Context()).value)

		failure = errors.New("down")
		time.Sleep(time.Minute)
		got := s.get(t.Context())
		require.Equal(t, []any{2, failure, false}, []any{got.value, got.err, got.isRecent()})
		failure = nil
		time.Sleep(statusSlot)
		require.NoError(t, s.get(t.Context()).err)
	})
}
