package drivertest

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

var scanChecks = []check{
	{"a scan selects and stops as it is told", checkScanSelection},
	{"an acknowledgement needs both sequence and id", checkAcknowledge},
}

func checkScanSelection(f *fixture) {
	f.commit(event("a", "x", "1"), event("b", "y", "2"), event("a", "y", "3"), event("a", "x", "4"))
	session := f.soleRelay()
	all := f.scanAll(session)
	f.Equal([]string{"1", "2", "3", "4"}, labels(all))
	ofShard := []string{"2", "3"}
	if f.Driver.Dialect().HasOneWriter {
		ofShard = labels(all) // Its one relay has no use for shards.
	}
	var settled int64
	f.waitFor("the floor", func() bool {
		settled = must(session.Scan(f.ctx, everything())).in(f).Floor
		return settled >= all[3].Sequence || f.HasNoFloor
	})
	for name, c := range map[string]struct {
		narrow func(*driver.Scan)
		want   []string
		// floorAt is the index of the event at which the page's floor, the start of the next scan, should be.
		floorAt int
	}{
		"floor": {func(s *driver.Scan) { s.Floor = all[1].Sequence }, []string{"3", "4"}, 3},
		"skip":  {func(s *driver.Scan) { s.Skip = []int64{all[0].Sequence, all[2].Sequence} }, []string{"2", "4"}, 3},
		"long skip": {
			func(s *driver.Scan) { s.Skip = slices.Repeat([]int64{all[1].Sequence}, 100) }, []string{"1", "3", "4"}, 3,
		},
		"many topics":   {func(s *driver.Scan) { s.Topics = slices.Repeat([]string{"a"}, 100) }, []string{"2"}, 3},
		"shards":        {func(s *driver.Scan) { s.Shards = driver.Only(all[1].Shard) }, ofShard, 3},
		"topic":         {func(s *driver.Scan) { s.Topics, s.Except = []string{"b"}, false }, []string{"2"}, 3},
		"except":        {func(s *driver.Scan) { s.Topics = []string{"b"} }, []string{"1", "3", "4"}, 3},
		"events":        {func(s *driver.Scan) { s.Events = 3 }, []string{"1", "2", "3"}, 2},
		"bytes":         {func(s *driver.Scan) { s.Bytes = 2 * all[0].Size }, []string{"1", "2"}, 1},
		"one too large": {func(s *driver.Scan) { s.Bytes = 1 }, []string{"1"}, 0},
	} {
		scan := everything()
		c.narrow(&scan)
		page := must(session.Scan(f.ctx, scan)).in(f)
		f.Equal(c.want, labels(page.Records), name)
		if page.More {
			f.Equal(min(settled, all[c.floorAt].Sequence), page.Floor, name)
		} else {
			f.Equal(settled, page.Floor, name)
		}
		f.Equal(c.floorAt < 3, page.More, name)
	}
}

// checkLateCommit reads as a relay does, while a writer that drew its sequence first commits last.
func checkLateCommit(f *fixture) {
	session := f.soleRelay()
	scan := everything()
	var read []driver.Record
	follow := func() {
		page := must(session.Scan(f.ctx, scan)).in(f)
		for _, record := range page.Records {
			read = append(read, record)
			scan.Skip = append(scan.Skip, record.Sequence)
		}
		scan.Floor = max(scan.Floor, page.Floor)
		if page.RewindTo != nil {
			scan.Floor = min(scan.Floor, *page.RewindTo)
		}
	}
	slow := f.enqueue(event("t", "slow", "late"))
	f.commit(event("t", "quick", "prompt"))
	// The floor must not pass the open writer's event. Nothing can be awaited to prove that, so a faulty
	// driver is given time to move it too far.
	const timeToGoWrong = 400 * time.Millisecond
	began := time.Now()
	f.waitFor("time to pass", func() bool {
		follow()
		return time.Since(began) > timeToGoWrong
	})
	f.Equal([]string{"prompt"}, labels(read))

	f.NoError(slow.Commit())
	f.waitFor("the floor to pass both events", func() bool {
		follow()
		return scan.Floor >= read[0].Sequence || f.HasNoFloor
	})
	f.Equal([]string{"prompt", "late"}, labels(read))
}

func checkFloorMoves(f *fixture) {
	if f.HasNoFloor {
		f.commit(event("t", "k", "e"))
		f.Zero(must(f.soleRelay().Scan(f.ctx, everything())).in(f).Floor)
		return
	}
	open := f.enqueue(event("t", "k", "e"))
	session := f.soleRelay()
	f.waitFor("the floor to move", func() bool {
		next := f.enqueue(event("t", "k", "e"))
		f.NoError(open.Commit())
		open = next
		return must(session.Scan(f.ctx, everything())).in(f).Floor > 0
	})
}

func checkAcknowledge(f *fixture) {
	f.commit(event("t", "k", "kept"), event("t", "k", "impostor"), event("t", "k", "forgotten"))
	session := f.soleRelay()
	records := f.scanAll(session)
	records[1].ID = uuid.New()
	for range 2 {
		f.acknowledge(records[0], records[1])
		f.NoError(f.Driver.Acknowledge(f.ctx, []driver.Ref{records[2].Ref}, false))
	}
	f.hasStatuses("kept:published", "impostor:pending")
	f.Equal([]string{"impostor"}, labels(f.scanAll(session)))
}

func checkLockedRow(f *fixture) {
	f.commit(event("t", "a", "locked"), event("t", "b", "free"))
	records := f.scanAll(f.soleRelay())
	operator := f.begin()
	must(operator.ExecContext(f.ctx, fmt.Sprint("DELETE FROM outbox_events WHERE sequence = ", records[0].Sequence))).in(f)
	err := f.Driver.Acknowledge(f.ctx, []driver.Ref{records[0].Ref, records[1].Ref}, true)
	f.Equal(driver.LockedError{Sequences: []int64{records[0].Sequence}}, err)
	f.NoError(operator.Rollback())
	f.hasStatuses("locked:pending", "free:published")
}
