package drivertest

import (
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

var walkChecks = []check{
	{"a walk meets each matching row once and in order, whatever its steps", checkWalks},
	{"a step looks no further than its span", checkWalkSpan},
	{"dead letters are grouped, and selected, by their errors", checkDeadGroups},
	{"every consumer's records of an event are found", checkInboxRecords},
}

// walk returns the types of the events that a whole walk meets.
func (f *fixture) walk(step driver.Step) (types string) {
	for steps := 0; ; steps++ {
		f.Less(steps, 100, "the walk does not end")
		stretch := must(f.Driver.Walk(f.ctx, step)).in(f)
		f.LessOrEqual(len(stretch.Events), step.Limit)
		f.Len(stretch.Positions, len(stretch.Events))
		for _, found := range stretch.Events {
			types += found.Type
		}
		if step.After = stretch.End; stretch.IsLast {
			return types
		}
	}
}

func checkWalks(f *fixture) {
	var events []outbox.Event
	for i, label := range "abcdefghijkl" {
		events = append(events, event([]string{"even", "odd"}[i%2], strconv.Itoa(i), string(label)))
	}
	f.commit(events...)
	f.commit(later("z", "", 3*time.Hour), later("x", "", time.Hour), later("y", "", time.Hour))
	session := f.soleRelay()
	records := f.scanAll(session)
	f.acknowledge(records[2:6]...) // These share a time.
	between := must(f.Driver.Now(f.ctx)).in(f)
	f.acknowledge(records[0])
	f.acknowledge(records[1])
	for _, i := range []int{8, 6, 7} {
		f.fail(session, records[i], deadly)
	}
	inbox := f.Driver.Inbox("c")
	for _, label := range []string{"p", "q", "r"} {
		msg := message(uuid.New())
		msg.Headers["event_type"] = label
		f.park(inbox, msg, &driver.HandlerFailure{Reason: "no", Attempts: 1, Dead: label != "q", RetryIn: time.Hour})
	}

	for want, step := range map[string]driver.Step{
		"bafedc": {},
		"aec":    {Selection: driver.Selection{Topic: "even"}},
		"ba":     {Selection: driver.Selection{Since: between}, Status: driver.Published},
		"fedc":   {Selection: driver.Selection{Until: between}},
		"d":      {Selection: driver.Selection{AggregateID: "3"}},
		"":       {Status: driver.Discarded},
		"hgi":    {Status: driver.Dead},
		"lkj":    {Status: driver.Pending},
		"lj":     {Status: driver.Pending, Selection: driver.Selection{Topic: "odd"}},
		"xyz":    {Status: driver.Scheduled},
		"z":      {Status: driver.Scheduled, Selection: driver.Selection{Type: "z"}},
		"rqp":    {Selection: driver.Selection{Consumer: driver.AnyConsumer}},
		"rp":     {Selection: driver.Selection{Consumer: "c"}, Status: driver.Dead},
	} {
		for _, sizes := range [][2]int{{1, 1}, {1, 100}, {3, 1}, {2, 3}, {100, 100}} {
			step.Limit, step.Span = sizes[0], sizes[1]
			f.Equal(want, f.walk(step), "%+v", step)
		}
	}
}

func checkWalkSpan(f *fixture) {
	f.commit(event("t", "k", "rare"))
	for range 10 {
		f.commit(event("t", "k", "common"))
	}
	step := driver.Step{Selection: driver.Selection{Type: "rare"}, Status: driver.Pending, Limit: 10, Span: 3}
	requireStopsShort := func() {
		stretch := must(f.Driver.Walk(f.ctx, step)).in(f)
		f.Empty(stretch.Events)
		f.False(stretch.IsLast)
		f.False(stretch.End.At.IsZero())
		f.Equal("rare", f.walk(step))
	}
	requireStopsShort()
	for _, record := range f.scanAll(f.soleRelay()) {
		f.acknowledge(record)
	}
	step.Status = ""
	requireStopsShort()
}

func checkDeadGroups(f *fixture) {
	const twoLines = "It's \"bad\":\n서울"
	reasons := []string{twoLines, "other", twoLines, "Other", twoLines}
	for i := range reasons {
		f.commit(event("t", strconv.Itoa(i), "e"))
	}
	session := f.soleRelay()
	var beforeLast time.Time
	for i, record := range f.scanAll(session) {
		beforeLast = must(f.Driver.Now(f.ctx)).in(f)
		f.fail(session, record, driver.Failure{Dead: true, Reason: reasons[i]})
	}
	f.park(f.Driver.Inbox("c"), message(uuid.New()), &driver.HandlerFailure{Reason: twoLines, Attempts: 1, Dead: true})
	groups := func(selection driver.Selection, limit int) (found []string) {
		for _, g := range must(f.Driver.DeadGroups(f.ctx, selection, limit)).in(f) {
			f.WithinDuration(beforeLast, g.LatestAt, patience)
			found = append(found, fmt.Sprint(g.Count, g.Consumer, "/", g.Topic, "/", g.LastError))
		}
		return found
	}
	f.Equal([]string{"3/t/" + twoLines, "1/t/Other", "1/t/other"}, groups(driver.Selection{}, 10))
	f.Len(groups(driver.Selection{}, 2), 2)
	f.Equal([]string{"1c/t/" + twoLines}, groups(driver.Selection{Consumer: driver.AnyConsumer, LastError: twoLines}, 10))

	f.Empty(f.statuses(driver.Lookup{Selection: driver.Selection{LastError: twoLines}, Status: driver.Scheduled}))
	seen := driver.Selection{LastError: twoLines, FinishedAsOf: beforeLast}
	f.Len(f.statuses(driver.Lookup{Selection: seen}), 2)
	f.EqualValues(2, must(f.Driver.DiscardDead(f.ctx, seen)).in(f))
	f.EqualValues(3, must(f.Driver.CountDead(f.ctx, driver.Selection{})).in(f))
	f.Empty(f.statuses(driver.Lookup{Selection: seen}), "they have been discarded since")
	discardedByNow := driver.Selection{FinishedAsOf: must(f.Driver.Now(f.ctx)).in(f)}
	f.Len(f.statuses(driver.Lookup{Selection: discardedByNow, Status: driver.Discarded}), 2)
	seen.Consumer = "c"
	f.Zero(must(f.Driver.RetryDead(f.ctx, seen)).in(f))
}

func checkInboxRecords(f *fixture) {
	both, one, other := message(uuid.New()), message(uuid.New()), message(uuid.New())
	for consumer, messages := range map[string][]driver.Message{"a": {both, one}, "b": {other}, "c": {both}} {
		for _, msg := range messages {
			f.True(f.commitTaking(f.Driver.Inbox(consumer).Claim, msg))
		}
	}
	var found []string
	for _, record := range must(f.Driver.InboxRecords(f.ctx, []uuid.UUID{both.ID, one.ID, uuid.New()})).in(f) {
		f.WithinDuration(must(f.Driver.Now(f.ctx)).in(f), record.At, patience)
		found = append(found, record.Consumer+record.ID.String())
	}
	f.ElementsMatch([]string{"a" + both.ID.String(), "a" + one.ID.String(), "c" + both.ID.String()}, found)
}
