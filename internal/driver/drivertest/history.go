package drivertest

import (
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

var historyChecks = []check{
	{"a replay queues the same events in their order", checkReplay},
	{"pruning deletes only old history", checkPrune},
	{"nothing is deleted before it is exported", checkExport},
}

func checkReplay(f *fixture) {
	f.commit(event("t", "k", "1"), event("t", "k", "2"), event("t", "k", "3"), event("other", "k", "4"), event("t", "bad", "5"))
	session := f.soleRelay()
	originals := f.scanAll(session)
	for _, record := range slices.Backward(originals[:4]) { // In reverse, so a replay cannot rely on the order of publication.
		f.acknowledge(record)
	}
	f.fail(session, originals[4], deadly)
	must(f.Driver.DiscardDead(f.ctx, driver.Selection{})).in(f)

	topic, inOrder := driver.Selection{Topic: "t"}, []uuid.UUID{originals[0].ID, originals[1].ID, originals[2].ID}
	f.ElementsMatch(inOrder, must(f.Driver.PublishedIDs(f.ctx, topic, 3)).in(f))
	f.ErrorIs(must(f.Driver.PublishedIDs(f.ctx, topic, 2)).err, driver.ErrTooMany)
	f.ErrorIs(must(f.Driver.IDsToReplay(f.ctx, topic, false, 2)).err, driver.ErrTooMany)
	f.Equal([]uuid.UUID{originals[4].ID}, must(f.Driver.IDsToReplay(f.ctx, topic, true, 10)).in(f))

	// The second round replays events that are in history twice.
	for range 2 {
		ids := must(f.Driver.IDsToReplay(f.ctx, topic, false, 10)).in(f)
		f.Equal(inOrder, ids)
		f.Equal(3, must(f.Driver.Requeue(f.ctx, append(ids, uuid.New()))).in(f))
		f.ErrorIs(must(f.Driver.IDsToReplay(f.ctx, topic, false, 10)).err, driver.ErrReplayUnderWay)
		f.ErrorIs(must(f.Driver.Requeue(f.ctx, ids)).err, driver.ErrReplayUnderWay)
		copies := f.scanAll(session)
		f.Equal([]string{"1", "2", "3"}, labels(copies))
		for i, replayed := range copies {
			f.Equal(originals[i].ID, replayed.ID)
			f.Equal(originals[i].Sequence, replayed.ReplayOf)
			f.True(originals[i].CreatedAt.Equal(replayed.CreatedAt))
			f.Equal(originals[i].Payload, replayed.Payload)
		}
		f.acknowledge(copies...)
	}
	f.Len(f.statuses(driver.Lookup{Status: driver.Replayed}), 6)
}

func checkPrune(f *fixture) {
	f.commit(event("t", "a", "old"), event("t", "b", "new"), event("t", "c", "dead"), event("t", "d", "pending"))
	session := f.soleRelay()
	records := f.scanAll(session)
	f.acknowledge(records[0])
	f.fail(session, records[2], deadly)
	cutoff := must(f.Driver.Now(f.ctx)).in(f)
	f.acknowledge(records[1])

	f.Zero(must(f.Driver.Prune(f.ctx, time.Hour)).in(f))
	f.EqualValues(1, must(f.Driver.CountHistory(f.ctx, cutoff)).in(f))
	f.EqualValues(1, must(f.Driver.DeleteHistory(f.ctx, cutoff, nil)).in(f))
	f.hasStatuses("new:published", "dead:dead", "pending:pending")
	f.EqualValues(1, must(f.Driver.Prune(f.ctx, time.Nanosecond)).in(f))
	f.hasStatuses("dead:dead", "pending:pending")
}

// listExporter keeps the payloads that it has flushed, unless it is set to fail.
type listExporter struct {
	flushErr         error
	written, flushed []string
}

func (l *listExporter) Write(event driver.StoredEvent) error {
	l.written = append(l.written, event.Payload)
	return nil
}

func (l *listExporter) Flush() error {
	if l.flushErr == nil {
		l.flushed = l.written
	}
	return l.flushErr
}

func checkExport(f *fixture) {
	f.commit(event("t", "k", "e"))
	f.acknowledge(f.scanAll(f.soleRelay())...)
	cutoff := must(f.Driver.Now(f.ctx)).in(f)
	errFull := errors.New("the disk is full")
	f.ErrorIs(must(f.Driver.DeleteHistory(f.ctx, cutoff, &listExporter{flushErr: errFull})).err, errFull)
	f.hasStatuses("e:published")

	var export listExporter
	f.EqualValues(1, must(f.Driver.DeleteHistory(f.ctx, cutoff, &export)).in(f))
	f.Equal([]string{"{}"}, export.flushed)
	f.hasStatuses()
}
