package drivertest

import (
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

var operatorChecks = []check{
	{"events are found wherever they are", checkLookups},
	{"a look-up keeps the end that its limit asks for", checkLookupLimit},
	{"dead letters are retried in place, or discarded", checkDeadLetters},
	{"a failing event is changed only by its id", checkFailingEvent},
	{"the overview counts what there is", checkOverview},
}

func checkLookups(f *fixture) {
	f.commit(event("a", "x", "1"), event("b", "y", "2"))
	between := must(f.Driver.Now(f.ctx)).in(f)
	f.commit(event("a", "x", "3"), event("a", "y", "4"), event("b", "x", "5"))
	session := f.soleRelay()
	records := f.scanAll(session)
	f.acknowledge(records[0])
	afterFirst := must(f.Driver.Now(f.ctx)).in(f)
	f.acknowledge(records[1])
	f.fail(session, records[2], deadly)

	for _, c := range []struct {
		selection driver.Selection
		want      []string
	}{
		{driver.Selection{IDs: []uuid.UUID{records[1].ID, records[4].ID, uuid.New()}}, []string{"2:published", "5:pending"}},
		{driver.Selection{Topic: "a"}, []string{"1:published", "3:dead", "4:pending"}},
		{driver.Selection{Topic: "a", AggregateID: "x"}, []string{"1:published", "3:dead"}},
		{driver.Selection{Type: "5"}, []string{"5:pending"}},
		{driver.Selection{Since: between}, []string{"3:dead", "4:pending", "5:pending"}},
		{driver.Selection{Until: between}, []string{"1:published", "2:published"}},
		{driver.Selection{PublishedSince: afterFirst}, []string{"2:published"}},
		{driver.Selection{Topic: "' OR true -- ?"}, nil},
		{driver.Selection{AggregateID: "X"}, nil},
	} {
		f.ElementsMatch(c.want, f.statuses(driver.Lookup{Selection: c.selection}), "%+v", c.selection)
	}
	f.Equal([]string{"3:dead"}, f.statuses(driver.Lookup{Status: driver.Dead}))
	for withPayloads, want := range map[bool]string{false: "", true: "{}"} {
		for _, stored := range must(f.Driver.Events(f.ctx, driver.Lookup{Limit: 10, WithPayloads: withPayloads})).in(f) {
			f.Equal(want, stored.Payload)
		}
	}
}

func checkLookupLimit(f *fixture) {
	began := must(f.Driver.Now(f.ctx)).in(f)
	for i := range 6 {
		f.commit(event("t", "k", strconv.Itoa(i)))
	}
	found := func(selection driver.Selection) (types []string) {
		for _, stored := range must(f.Driver.Events(f.ctx, driver.Lookup{Selection: selection, Limit: 2})).in(f) {
			types = append(types, stored.Type)
		}
		return types
	}
	f.Subset(found(driver.Selection{}), []string{"4", "5"})
	f.Subset(found(driver.Selection{Since: began}), []string{"0", "1"})
}

func checkDeadLetters(f *fixture) {
	f.commit(event("retry", "k", "retried"), event("discard", "k", "discarded"), event("stay", "k", "stays"),
		event("retry", "k", "behind retried"), event("discard", "k", "behind discarded"))
	session := f.soleRelay()
	records := f.scanAll(session)
	for _, record := range records[:3] {
		f.fail(session, record, deadly)
	}
	f.EqualValues(3, must(f.Driver.CountDead(f.ctx, driver.Selection{})).in(f))
	f.Empty(f.dueKeys(session))
	for _, want := range []int64{1, 0} {
		f.Equal(want, must(f.Driver.RetryDead(f.ctx, driver.Selection{Topic: "retry"})).in(f))
		f.Equal(want, must(f.Driver.DiscardDead(f.ctx, driver.Selection{Topic: "discard"})).in(f))
	}
	f.hasStatuses("retried:pending", "discarded:discarded", "stays:dead", "behind retried:pending", "behind discarded:pending")
	due := f.dueKeys(session)
	f.Len(due, 2)
	f.NoError(session.Release(f.ctx, due))
	f.Equal([]driver.Record{records[0], records[3], records[4]}, f.scanAll(session))
}

func checkFailingEvent(f *fixture) {
	f.commit(event("t", "k", "failing"), event("t", "k", "behind"))
	session := f.soleRelay()
	records := f.scanAll(session)
	f.fail(session, records[0], driver.Failure{Reason: "for ever", RetryIn: time.Hour})
	f.Zero(must(f.Driver.DiscardDead(f.ctx, driver.Selection{Topic: "t"})).in(f))
	both := driver.Selection{IDs: []uuid.UUID{records[0].ID, records[1].ID}}
	f.EqualValues(1, must(f.Driver.CountDead(f.ctx, both)).in(f))
	f.EqualValues(1, must(f.Driver.DiscardDead(f.ctx, both)).in(f))
	f.hasStatuses("failing:discarded", "behind:pending")
	f.Len(f.dueKeys(session), 1)
}

func checkOverview(f *fixture) {
	f.commit(event("a", "dead", "e"), event("a", "dead", "e"), event("a", "free", "e"), event("published", "k", "e"))
	session := f.soleRelay()
	records := f.scanAll(session)
	f.fail(session, records[0], deadly)
	f.acknowledge(records[3])
	report := driver.Report{BrokerError: "down", Lags: map[string]driver.Histogram{"a": {80: 2}}, Seconds: 5}
	f.NoError(session.Report(f.ctx, report))
	f.park(f.Driver.Inbox("consumer"), message(uuid.New()), &driver.HandlerFailure{Reason: "no", Attempts: 1, Dead: true})

	overview := must(f.Driver.Overview(f.ctx)).in(f)
	f.Len(overview.Backlogs, 1)
	f.Positive(overview.Backlogs[0].OldestAgeSeconds)
	overview.Backlogs[0].OldestAgeSeconds = 0
	f.Equal(driver.Backlog{Topic: "a", Pending: 2}, overview.Backlogs[0])
	f.Equal([]driver.TopicFailures{{Topic: "a", Dead: 1, HeldKeys: 1, LastError: deadly.Reason}}, overview.Failures)
	f.Equal([]driver.RetryCount{{Topic: "a", Type: "e", Events: 1, Attempts: 1}}, overview.Retries)
	f.Equal([]driver.ParkedCount{{Consumer: "consumer", Topic: "t", Dead: 1, LastError: "no"}}, overview.Consumers)
	f.Len(overview.Relays, 1)
	f.Equal("sole", overview.Relays[0].Name)
	f.Equal(report, overview.Relays[0].Report)
}
