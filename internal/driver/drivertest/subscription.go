package drivertest

import (
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

var subscriptionChecks = []check{
	{"a subscription reports, and hears an operator once", checkReports},
	{"marks that outlive their subscription raise the suspicion", checkMarks},
	{"a subscription that leaves makes no suspect", checkCleanLeave},
}

// subscribe returns a live subscription of the consumer "consumer" to the topic "t".
func (f *fixture) subscribe() driver.Subscription {
	subscription := f.Driver.Inbox("consumer").Subscription("t")
	must(subscription.Heartbeat(f.ctx, driver.ConsumerReport{}, time.Hour)).in(f)
	return subscription
}

// crash has a subscription expire, as when its process dies.
func (f *fixture) crash(subscription driver.Subscription) {
	must(subscription.Heartbeat(f.ctx, driver.ConsumerReport{}, 0)).in(f)
}

func checkReports(f *fixture) {
	id := uuid.New()
	f.False(must(f.Driver.RequestPark(f.ctx, "consumer", id)).in(f))
	subscription := f.subscribe()
	f.False(must(f.Driver.RequestPark(f.ctx, "other", uuid.New())).in(f))
	f.True(must(f.Driver.RequestPark(f.ctx, "consumer", id)).in(f))
	report := driver.ConsumerReport{
		Process: "p", LagMessages: new(int64(3)), Oldest: &driver.MessageInHand{ID: id, AggregateID: "주문"},
	}
	for _, want := range []uuid.UUID{id, uuid.Nil} {
		f.Equal(want, must(subscription.Heartbeat(f.ctx, report, time.Hour)).in(f))
	}
	for _, isAlive := range []bool{true, false} {
		found := must(f.Driver.Overview(f.ctx)).in(f).Subscriptions
		f.Len(found, 1)
		found[0].SeenAt = time.Time{}
		f.Equal(driver.ReportingSubscription{Consumer: "consumer", Topic: "t", IsAlive: isAlive, Report: report}, found[0])
		f.NoError(subscription.Leave(f.ctx, report))
	}
	must(f.Driver.Inbox("consumer").Prune(f.ctx, time.Nanosecond)).in(f)
	f.Empty(must(f.Driver.Overview(f.ctx)).in(f).Subscriptions)
}

func checkMarks(f *fixture) {
	killer, innocent := uuid.New(), uuid.New()
	expect := func(want driver.Suspicion, subscription driver.Subscription, ids ...uuid.UUID) {
		f.tb.Helper()
		f.Equal(want, must(subscription.Mark(f.ctx, ids)).in(f))
	}
	first, second, third := f.subscribe(), f.subscribe(), f.subscribe()
	expect(driver.Unsuspected, first, killer, innocent)
	expect(driver.Unsuspected, first, killer)
	expect(driver.Busy, second, killer)
	f.crash(first)

	expect(driver.Suspect, second, innocent)
	f.NoError(second.MarkAlone(f.ctx, innocent))
	f.NoError(second.Unmark(f.ctx, []uuid.UUID{innocent}, driver.Unsuspected))
	expect(driver.Suspect, second, killer)
	f.NoError(second.MarkAlone(f.ctx, killer))
	f.crash(second)

	expect(driver.Unsuspected, third, innocent)
	for _, atMost := range []driver.Suspicion{driver.Culprit, driver.Suspect} {
		expect(driver.Culprit, third, killer, innocent)
		f.NoError(third.Unmark(f.ctx, []uuid.UUID{killer}, atMost))
	}
	expect(driver.Suspect, f.subscribe(), killer)
}

func checkCleanLeave(f *fixture) {
	ids, leaving := []uuid.UUID{uuid.New()}, f.subscribe()
	must(leaving.Mark(f.ctx, ids)).in(f)
	f.NoError(leaving.Leave(f.ctx, driver.ConsumerReport{}))
	f.Equal(driver.Unsuspected, must(f.subscribe().Mark(f.ctx, ids)).in(f))
}
