package forwarder

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

var errUnclassified = errors.New("try later")

func newTestBlame() blame {
	return newBlame(Config{MaxAttempts: 2, RetryBackoff: time.Minute}, steadyDelays{})
}

func batchOf(size int) *batch { return &batch{events: make([]*event, size)} }

func TestAnOutageIsNeverBlamedOnAnEvent(t *testing.T) {
	b, queue := newTestBlame(), queueOf(keyA, 1)
	for _, cause := range []error{transports.ErrUnavailable, transports.ErrPartitionUnavailable, errUnclassified} {
		for range 2 * maxUnexplained {
			require.Equal(t, verdict{action: sendAgain}, b.judge(failedKey{queue, cause}, evidence{batch: batchOf(1), broker: brokerDown}))
		}
	}
}

func TestAnEventIsBlamedOnlyIfAnotherWasPublishedBetweenItsFailures(t *testing.T) {
	b, queue := newTestBlame(), queueOf(keyA, 1)
	fail := func() verdict {
		return b.judge(failedKey{queue, errUnclassified}, evidence{batch: &batch{publishedBefore: b.publishedSoFar()}})
	}
	b.notePublished(queueOf(keyB, 2), 1)
	require.Equal(t, sendLater, fail().action)
	require.Equal(t, sendLater, fail().action)
	b.notePublished(queueOf(keyB, 3), 1)
	require.Equal(t, driver.Failure{
		Event: driver.Ref{Sequence: 1}, Attempts: 1, Reason: "try later", SpendsAttempt: true, RetryIn: time.Minute,
	}, fail().failure)
	queue.oldest().Attempts = 1
	require.True(t, fail().failure.Dead)
}

// This is the example at the top of blame.go.
func TestAnEventThatLooksLikeAnOutageIsFoundByBisectingAndSpendsNoAttempt(t *testing.T) {
	b, queue := newTestBlame(), queueOf(keyA, 1)
	var sizes []int
	var v verdict
	for size := 8; v.action != holdKey && len(sizes) < 10; size = queue.suspicion.batchLimit() {
		sizes = append(sizes, size)
		v = b.judge(failedKey{queue, transports.ErrUnavailable}, evidence{batch: batchOf(size), broker: brokerUp})
	}
	require.Equal(t, []int{8, 4, 2, 1, 1, 1}, sizes)
	require.False(t, v.failure.SpendsAttempt)
	require.False(t, v.pausesTopic)
}

func TestATopicIsPausedWhenManyOfItsKeysFailAloneInARow(t *testing.T) {
	b := newTestBlame()
	pauses := func(id int) bool {
		queue := queueOf(driver.Key{Topic: "t", AggregateID: fmt.Sprint(id)}, 1)
		return b.judge(failedKey{queue, transports.ErrUnavailable}, evidence{batch: batchOf(1), broker: brokerUp}).pausesTopic
	}
	require.False(t, pauses(-1))
	b.notePublished(queueOf(keyA, 1), 1)
	for id := 1; id <= maxLoneFailures; id++ {
		require.Equal(t, id == maxLoneFailures, pauses(id))
	}
}

// Held keys are read longest overdue first. Without a new hold, a bad event would be the first to fail alone after every
// pause, pause its topic again, and keep the topic's other held keys waiting for good.
func TestTheKeyThatPausesItsTopicGoesBehindTheOtherHeldKeys(t *testing.T) {
	b := newTestBlame()
	b.loneFailures[keyA.Topic] = loneFailures{keys: maxLoneFailures}
	v := b.judge(failedKey{queueOf(keyA, 1), transports.ErrUnavailable}, evidence{batch: batchOf(1), broker: brokerUp})
	require.True(t, v.pausesTopic)
	require.Equal(t, holdKey, v.action)
	require.False(t, v.failure.SpendsAttempt)
}
