package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/transports"
)

// These tests cover steps that span several parts, and whose mistakes the simulation seldom or never shows.

func newTestSchedule(t *testing.T) *planner {
	t.Helper()
	config, err := Config{}.resolve()
	require.NoError(t, err)
	s := newPlanner(config, smallSizes, partsOf(modelTransport{simulation: &simulation{broker: &modelBroker{}}}), steadyDelays{})
	s.updateShards(driver.Share{Owned: driver.Only(0), Fair: 1})
	return s
}

// answerRead gives a page to the planner's next read, and returns that read.
func answerRead(t *testing.T, s *planner, page driver.Page) *read {
	t.Helper()
	next, _ := s.nextRead(epoch)
	require.NotNil(t, next)
	s.finishRead(next, page, epoch)
	return next
}

// sendOne reads an event and gives it an outcome.
func sendOne(t *testing.T, s *planner, record driver.Record, outcome error) batchNews {
	t.Helper()
	answerRead(t, s, driver.Page{Records: []driver.Record{record}, More: true})
	b, _ := s.nextBatch(s.outlets.all[0], epoch)
	return s.finishBatch(s.outlets.all[0], b, []error{outcome}, healthUnknown, epoch)
}

func TestAHugeEventFillsTheBufferUntilItFails(t *testing.T) {
	s := newTestSchedule(t)
	answerRead(t, s, driver.Page{Records: []driver.Record{recordOf(keyA, 1, 16<<20)}})
	require.False(t, s.buffer.hasRoom())
	b, _ := s.nextBatch(s.outlets.all[0], epoch)
	s.finishBatch(s.outlets.all[0], b, []error{errUnclassified}, healthUnknown, epoch)
	require.True(t, s.buffer.hasRoom())
}

func TestARewindReachesADrainingKey(t *testing.T) {
	s := newTestSchedule(t)
	s.startDraining([]driver.HeldKey{{Key: keyA}}, epoch)
	answerRead(t, s, driver.Page{Floor: 90, Through: []int64{50}})
	require.Equal(t, []int64{50}, s.held.planScan(allRunningLow).Floors)
	answerRead(t, s, driver.Page{RewindTo: new(int64(7))})
	require.Equal(t, []int64{7}, s.held.planScan(allRunningLow).Floors)
}

func TestAHoldIsWrittenBeforeTheNextReadAndBeforeAHandOver(t *testing.T) {
	s := newTestSchedule(t)
	sendOne(t, s, recordOf(keyA, 1, 1), transports.ErrRejected)
	next, retryAt := s.nextRead(epoch)
	require.Nil(t, next)
	require.Equal(t, epoch, retryAt)
	s.updateShards(driver.Share{Owned: driver.Only(0)})
	require.Zero(t, s.takeSurplus())
	holds, _ := s.takeHoldWrites()
	require.Len(t, holds, 1)
	require.Equal(t, driver.Only(0), s.takeSurplus())
}

func TestPausesAndResumptionsWaitToBeLoggedInOrder(t *testing.T) {
	s := newTestSchedule(t)
	answerRead(t, s, driver.Page{Records: []driver.Record{recordOf(keyB, 1, 1)}, More: true})
	slow, _ := s.nextBatch(s.outlets.all[0], epoch)
	require.True(t, sendOne(t, s, recordOf(keyA, 2, 1), transports.ErrTopicRefused).hasTopicChanges)
	s.finishBatch(s.outlets.all[0], slow, []error{nil}, healthUnknown, epoch)
	require.Equal(t, []topicChange{{topic: "t", isPaused: true, reason: "topic refused"}, {topic: "t"}}, s.takeTopicChanges())
	require.Empty(t, s.takeTopicChanges())
}

func TestAFailedReadIsTriedAgainWithoutAWaitForThePollInterval(t *testing.T) {
	s := newTestSchedule(t)
	failed, _ := s.nextRead(epoch)
	require.NotNil(t, failed)
	s.finishStep(errStore)
	answerRead(t, s, driver.Page{})
}

func TestTheEventsOfShardsThatAreBeingHandedOverAreAcknowledgedAtOnce(t *testing.T) {
	s := newTestSchedule(t)
	sendOne(t, s, recordOf(keyA, 1, 1), nil)
	first, _ := s.nextAcks(epoch)
	s.finishAcks(first, nil)
	sendOne(t, s, recordOf(keyA, 2, 1), nil)
	second, _ := s.nextAcks(epoch)
	require.Empty(t, second)

	s.updateShards(driver.Share{Owned: driver.Only(0), Fair: 0})
	second, _ = s.nextAcks(epoch)
	require.Len(t, second, 1)
}

func TestARefusedTopicIsProbedOnTimeThoughNoPollIsDue(t *testing.T) {
	s := newTestSchedule(t)
	s.poller.longestPause = time.Hour
	s.noteNotification(epoch, outlook{})
	quiet, found := driver.Page{WillNotify: true}, driver.Page{Records: []driver.Record{recordOf(keyA, 1, 1)}, WillNotify: true}
	answerRead(t, s, found)
	b, _ := s.nextBatch(s.outlets.all[0], epoch)
	s.finishBatch(s.outlets.all[0], b, []error{transports.ErrTopicRefused}, healthUnknown, epoch)
	answerRead(t, s, quiet)
	_, retryAt := s.nextRead(epoch)
	require.Equal(t, s.lanes.byTopic[keyA.Topic].probeAt, retryAt)
}
