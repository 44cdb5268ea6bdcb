package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
)

// plan returns the turns of a round.
func plan(ls *lanes, now time.Time) []turn {
	var r round
	ls.planRound(&r, allShards, now)
	return r.turns
}

func mustBeginScan(t *testing.T, ls *lanes, next turn, now time.Time) driver.Scan {
	t.Helper()
	scan, ok := ls.beginScan(next, allShards, now)
	require.True(t, ok)
	return scan
}

// This is the example at the top of lanes.go.
func TestARefusedTopicIsProbedAndRejoinsTheMainScanOnceItHasCaughtUp(t *testing.T) {
	ls := newLanes(nil, steadyDelays{})
	ls.main.advance(allShards, 500)
	require.True(t, ls.pause("mail", "no", epoch))
	ls.rewindTopic("mail", allShards, 479)

	turns := plan(&ls, epoch)
	require.Len(t, turns, 1, "the probe is not due")
	scan := mustBeginScan(t, &ls, turns[0], epoch)
	require.Equal(t, driver.Scan{Shards: allShards, Floor: 500, Topics: []string{"mail"}, Except: true}, scan)
	ls.finishScan(mainScan, scan, driver.Page{Floor: 9000}, epoch)

	later := epoch.Add(time.Second)
	probe := plan(&ls, later)[0]
	require.Equal(t, probeScan, probe.kind)
	scan = mustBeginScan(t, &ls, probe, later)
	require.Equal(t, driver.Scan{Shards: allShards, Floor: 479, Topics: []string{"mail"}}, scan)

	require.True(t, ls.resume("mail"))
	ls.merge(allShards, alwaysRoom, later)
	turns = plan(&ls, later)
	require.Len(t, turns, 2, "the lane is behind")
	ls.finishScan(laneScan, mustBeginScan(t, &ls, turns[1], later), driver.Page{Floor: 9000}, later)
	ls.merge(allShards, alwaysRoom, later)
	require.Empty(t, mustBeginScan(t, &ls, plan(&ls, later)[0], later).Topics)
}

func TestAReadThatAPauseOverlapsIsDiscarded(t *testing.T) {
	ls := newLanes(map[string]TopicConfig{"mail": {Weight: 1}}, steadyDelays{})
	next := plan(&ls, epoch)[0]
	scan := mustBeginScan(t, &ls, next, epoch)
	require.True(t, ls.accepts(laneScan, "mail"))
	ls.pause("mail", "no", epoch)
	ls.pause("other", "no", epoch)
	ls.resume("mail")
	require.False(t, ls.accepts(laneScan, "mail"))
	require.False(t, ls.accepts(mainScan, "other"))
	ls.finishScan(laneScan, scan, driver.Page{Floor: 100}, epoch)
	require.Zero(t, mustBeginScan(t, &ls, next, epoch).Floor)
	require.True(t, ls.accepts(laneScan, "mail"))
}

func TestATopicWithNothingToProbeKeepsItsBackoffForAWhile(t *testing.T) {
	ls := newLanes(nil, steadyDelays{})
	ls.pause("mail", "no", epoch)
	later := epoch.Add(time.Second)
	ls.finishScan(probeScan, mustBeginScan(t, &ls, plan(&ls, later)[0], later), driver.Page{}, later)
	require.False(t, ls.isPaused("mail"))
	ls.merge(allShards, alwaysRoom, later)
	require.False(t, ls.pause("mail", "no", later), "this is the second refusal")
	require.Equal(t, later.Add(2*time.Second), ls.planRound(&round{}, allShards, later))
}

func alwaysRoom(string) bool { return true }
