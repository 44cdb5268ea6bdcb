package forwarder

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

func failuresOf(causes ...error) (failures []failedKey) {
	for _, cause := range causes {
		failures = append(failures, failedKey{queueOf(keyA, 1), cause})
	}
	return failures
}

func TestAnOutageCountsOnceForBothSendersAndEndsWithASuccess(t *testing.T) {
	b := brokerBackoff{delays: steadyDelays{}}
	fail := func(now time.Time) time.Duration {
		require.ErrorIs(t, b.noteFailedBatch(failuresOf(transports.ErrUnavailable), brokerDown, now), transports.ErrUnavailable)
		return b.nextSend().Sub(now)
	}
	require.Equal(t, time.Second, fail(epoch))
	require.Equal(t, time.Second, fail(epoch))
	require.Equal(t, 2*time.Second, fail(b.nextSend()))
	require.Equal(t, "broker unavailable", b.outageReason())

	require.False(t, b.notePublished("another topic"), "it may go to another broker")
	require.True(t, b.notePublished(keyA.Topic))
	require.Empty(t, b.outageReason())
	require.Equal(t, time.Second, fail(b.nextSend()))
}

func TestWhichFailedBatchesDelaySending(t *testing.T) {
	for name, test := range map[string]struct {
		failures         []failedKey
		broker           health
		delays, isOutage bool
	}{
		"one odd error, with no ping":    {failuresOf(errUnclassified), healthUnknown, false, false},
		"two odd errors, with no ping":   {failuresOf(errUnclassified, errUnclassified), healthUnknown, true, true},
		"two odd errors, the broker up":  {failuresOf(errUnclassified, errUnclassified), brokerUp, false, false},
		"unavailable, with no ping":      {failuresOf(transports.ErrUnavailable), healthUnknown, true, true},
		"unavailable, yet the broker up": {failuresOf(transports.ErrUnavailable), brokerUp, true, false},
		"nothing sent":                   {failuresOf(transports.ErrNotSent), healthUnknown, true, false},
		"a rejection":                    {failuresOf(transports.ErrRejected), healthUnknown, false, false},
	} {
		b := brokerBackoff{delays: steadyDelays{}}
		_ = b.noteFailedBatch(test.failures, test.broker, epoch)
		require.Equal(t, test.delays, b.nextSend().After(epoch), name)
		require.Equal(t, test.isOutage, b.outageReason() != "", name)
	}
}

func TestEventsThatGoOneByOneShowAnOutageOnlyIfManyKeysFail(t *testing.T) {
	b := brokerBackoff{delays: steadyDelays{}, sendsSingly: true}
	fail := func(aggregateID int) {
		failure := failedKey{queueOf(driver.Key{AggregateID: strconv.Itoa(aggregateID)}, 1), errUnclassified}
		require.Error(t, b.noteFailedBatch([]failedKey{failure}, healthUnknown, epoch))
	}
	for try := range 3 * keysOfAnOutage {
		fail(try % 2)
	}
	require.Zero(t, b.nextSend())
	require.Contains(t, b.outageReason(), "event 00000000-")
	for aggregateID := range keysOfAnOutage {
		fail(aggregateID)
	}
	require.True(t, b.nextSend().After(epoch))
}
