package forwarder

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFiguresAreReportedAtIntervalsUntilTheyHaveAgedOut(t *testing.T) {
	var s statistics
	countAt := func(sinceEpoch time.Duration) int64 {
		report, isDue := s.takeReport(conditions{}, epoch.Add(sinceEpoch))
		if !isDue {
			return -1
		}
		return report.Lags[keyA.Topic].Count()
	}
	require.EqualValues(t, -1, countAt(0), "an idle relay has no report")
	s.notePublished(queueOf(keyA, 1, 2).events, epoch)
	require.EqualValues(t, 2, countAt(0))
	require.EqualValues(t, -1, countAt(reportInterval-1))
	require.EqualValues(t, 2, countAt(lagPeriod))
	require.Zero(t, countAt(2*lagPeriod), "one more report clears the figures")
	require.EqualValues(t, -1, countAt(3*lagPeriod))
}

func TestTroubleIsReportedAtOnceAndNoSuccessHidesAnothersFailure(t *testing.T) {
	var s statistics
	s.noteAck(0, errors.New("disk full"))
	s.noteAck(1, nil)
	s.noteRead(nil)
	report, isDue := s.takeReport(conditions{}, epoch)
	require.True(t, isDue)
	require.Equal(t, "disk full", report.DatabaseError)
	_, isDue = s.takeReport(conditions{}, epoch)
	require.False(t, isDue)
}

func TestTheBrokersTroubleIsReportedOnlyWhileEventsWaitForIt(t *testing.T) {
	var s statistics
	s.noteThrottle(errors.New("quota"), epoch)
	require.Zero(t, s.describeTrouble(conditions{outageReason: "down"}, epoch))
	waiting := conditions{hasUnpublished: true, outageReason: "down"}
	require.Equal(t, "down", s.describeTrouble(waiting, epoch).BrokerError)
	require.Equal(t, "quota", s.describeTrouble(waiting, epoch).Throttled)
	require.Empty(t, s.describeTrouble(waiting, epoch.Add(throttleMemory)).Throttled)
}
