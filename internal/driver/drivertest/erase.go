package drivertest

import (
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

var eraseChecks = []check{
	{"an erase by aggregate id reaches every table", func(f *fixture) {
		checkErase(f, driver.EraseOptions{AggregateID: "gone"})
	}},
	{"an erase by header reaches every table", func(f *fixture) {
		checkErase(f, driver.EraseOptions{Header: "person", HeaderValue: "gone"})
	}},
	{"an erase keeps to its topic", checkEraseTopic},
}

// personal returns an event in which a person's name is the aggregate id, a header and the payload.
func personal(topic, person, label string) outbox.Event {
	e := event(topic, person, label)
	e.Headers, e.Payload = map[string]string{"person": person}, []byte(`"`+person+`"`)
	return e
}

// spreadPerson leaves a person's events in every state, and returns the parked messages: a dead letter and one behind it.
func (f *fixture) spreadPerson(session driver.Session, person string) (parked []driver.Message) {
	scheduled := personal("t", person, "scheduled")
	scheduled.Schedule.After = time.Hour
	f.commit(personal("t", person, "published"), personal("t", person, "dead"), personal("failing", person, "failing"),
		personal("t", person, "behind"), scheduled)
	records := f.scanAll(session)
	f.acknowledge(records[0])
	f.fail(session, records[1], driver.Failure{Reason: person, Dead: true})
	f.fail(session, records[2], driver.Failure{Reason: person, RetryIn: time.Hour})
	key := uuid.New()
	for _, failure := range []*driver.HandlerFailure{{Reason: person, Dead: true}, nil} {
		msg := message(key)
		msg.Headers["person"], msg.Headers[outbox.HeaderAggregateID], msg.Payload = person, person, []byte(`"`+person+`"`)
		f.park(f.Driver.Inbox("consumer"), msg, failure)
		parked = append(parked, msg)
	}
	return parked
}

// mentions counts the events and messages that still have a person's name in a payload, a header or an error.
func (f *fixture) mentions(person string) (count int) {
	for _, lookup := range []driver.Lookup{{}, {Status: driver.Scheduled}, {Selection: driver.Selection{Consumer: "consumer"}}} {
		lookup.Limit, lookup.WithPayloads = 100, true
		for _, e := range must(f.Driver.Events(f.ctx, lookup)).in(f) {
			if e.Payload == `"`+person+`"` || e.Headers["person"] == person || e.LastError == person {
				count++
			}
		}
	}
	return count
}

func checkErase(f *fixture, options driver.EraseOptions) {
	const everywhere, owed = 7, 3
	session := f.soleRelay()
	f.spreadPerson(session, "stays")
	parked := f.spreadPerson(session, "gone")
	for _, step := range []struct {
		dryRun, dropOwed bool
		want             driver.EraseResult
		left             int
	}{
		{true, true, driver.EraseResult{History: 1, Dead: 1, Scheduled: 1, Parked: 1, Dropped: owed}, everywhere},
		{false, false, driver.EraseResult{History: 1, Dead: 1, Scheduled: 1, Parked: 1, Owed: owed}, owed},
		{false, true, driver.EraseResult{Dropped: owed}, 0},
		{false, true, driver.EraseResult{}, 0},
	} {
		options.DryRun, options.DropOwed = step.dryRun, step.dropOwed
		f.Equal(step.want, must(f.Driver.Erase(f.ctx, options)).in(f))
		f.Equal(step.left, f.mentions("gone"), fmt.Sprint(step))
	}
	f.Equal(everywhere, f.mentions("stays"))

	ofPerson := driver.Selection{AggregateID: "gone"}
	f.ElementsMatch([]string{"published:published", "dead:discarded", "failing:discarded", "behind:discarded"},
		f.statuses(driver.Lookup{Selection: ofPerson}))
	erased := must(f.Driver.Events(f.ctx, driver.Lookup{Selection: ofPerson, Status: driver.Published, Limit: 1})).in(f)[0]
	f.True(erased.Erased)
	f.Empty(must(f.Driver.IDsToReplay(f.ctx, ofPerson, false, 10)).in(f))
	f.Zero(must(f.Driver.Requeue(f.ctx, []uuid.UUID{erased.ID})).in(f))

	f.Len(f.dueKeys(session), 2, "no key is left waiting for an erased event")
	inbox := f.Driver.Inbox("consumer")
	f.False(f.commitTaking(inbox.Claim, parked[0]), "a duplicate is still recognised")
	f.True(f.commitTaking(inbox.Claim, message(parked[0].Key)), "the key's next message is handled")
}

func checkEraseTopic(f *fixture) {
	f.commit(personal("a", "gone", "e"), personal("b", "gone", "e"))
	f.acknowledge(f.scanAll(f.soleRelay())...)
	options := driver.EraseOptions{AggregateID: "gone", Topic: "a"}
	f.Equal(driver.EraseResult{History: 1}, must(f.Driver.Erase(f.ctx, options)).in(f))
	f.Equal(1, f.mentions("gone"))
}

func checkEraseLocked(f *fixture) {
	f.commit(later("locked", "a", time.Hour), later("free", "b", time.Hour))
	f.True(must(f.Driver.Cancel(f.ctx, f.begin(), "a")).in(f))
	f.Equal(driver.EraseResult{Scheduled: 1, Locked: 1}, must(f.Driver.Erase(f.ctx, driver.EraseOptions{AggregateID: "k"})).in(f))
}
