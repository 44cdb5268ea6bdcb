package inbox

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReportSaysHowLongThereHasBeenALagWithoutABreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newActivity(time.Minute)
		var owed []float64
		for _, lag := range []*int64{new(int64(3)), new(int64(9)), new(int64(0)), new(int64(1)), nil} {
			a.noteLag(lag)
			time.Sleep(5 * time.Second)
			owed = append(owed, a.report().BehindSeconds)
		}
		require.Equal(t, []float64{5, 10, 0, 5, 0}, owed)
	})
}
