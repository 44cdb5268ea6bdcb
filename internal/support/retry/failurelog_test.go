package retry

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFailureThatComesAndGoesIsLoggedBrieflyAndNeverAsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		failures := NewFailureLog(slog.New(slog.NewTextHandler(&log, nil)), "down", "back")
		isReportedDown := func() bool { return strings.LastIndex(log.String(), "down") > strings.LastIndex(log.String(), "back") }
		for range 1000 {
			failures.Failed(errors.New("full"))
			require.True(t, isReportedDown())
			failures.Recovered()
			time.Sleep(60 * time.Millisecond)
		}
		require.Less(t, strings.Count(log.String(), "\n"), 15)
		time.Sleep(time.Minute)
		failures.Recovered()
		require.False(t, isReportedDown())
	})
}
