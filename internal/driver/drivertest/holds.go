package drivertest

import (
	"time"

	"github.com/outbox/outbox/internal/driver"
)

var holdChecks = []check{
	{"a hold hides exactly its key until it is released", checkHold},
	{"a failure decides when its key is due", checkDueTimes},
	{"a hold that has changed is not released", checkStaleRelease},
	{"a key is not stranded by a dead letter that has gone", checkGoneDeadLetter},
}

func checkHold(f *fixture) {
	// Some databases' default collations treat "KEY", "key " and "kéy" as equal to "key". Its hold must not hide them.
	f.commit(event("t", "key", "1"), event("t", "key", "2"), event("t", "key", "3"), event("other", "key", "other topic"),
		event("t", "KEY", "upper case"), event("t", "key ", "trailing space"), event("t", "kéy", "accent"))
	session := f.soleRelay()
	all := f.scanAll(session)
	f.Empty(f.fail(session, all[0], driver.Failure{Reason: "busy", SpendsAttempt: true}))
	f.Equal([]string{"other topic", "upper case", "trailing space", "accent"}, labels(f.scanAll(session)))

	due := f.dueKeys(session)
	f.Len(due, 1)
	f.Equal(all[0].Key, due[0].Key)
	f.Equal(all[0].Shard, due[0].Shard)
	f.Empty(must(session.DueKeys(f.ctx, everyShard&^driver.Only(due[0].Shard), nil, 100)).in(f))
	f.Empty(must(session.DueKeys(f.ctx, everyShard, []string{"t"}, 100)).in(f))

	scanKey := func(floor int64, perKey int, skip ...int64) []driver.Record {
		scan := driver.KeyScan{Limits: roomy, Keys: due, Floors: []int64{floor}, PerKey: perKey}
		scan.Skip = skip
		return must(session.ScanKeys(f.ctx, scan)).in(f).Records
	}
	f.Equal([]string{"1", "2"}, labels(scanKey(0, 2)))
	f.Equal([]string{"3"}, labels(scanKey(all[0].Sequence, 5, all[1].Sequence)))
	f.Equal(1, scanKey(0, 1)[0].Attempts)

	f.NoError(session.Release(f.ctx, due))
	f.Empty(f.dueKeys(session))
	f.Equal(labels(all), labels(f.scanAll(session)))
}

func checkDueTimes(f *fixture) {
	f.commit(event("t", "later", "1"), event("t", "dead", "2"), event("t", "passed", "3"), event("t", "passed", "4"))
	session := f.soleRelay()
	records := f.scanAll(session)
	letPass := deadly
	letPass.LetPass = true
	f.Empty(f.fail(session, records[0], driver.Failure{Reason: "not its fault", RetryIn: time.Hour}))
	f.Equal([]driver.Ref{records[1].Ref}, f.fail(session, records[1], deadly))
	f.Equal([]driver.Ref{records[2].Ref}, f.fail(session, records[2], letPass))
	f.hasStatuses("1:pending", "2:dead", "3:dead", "4:pending")
	f.Empty(f.scanAll(session))

	due := f.dueKeys(session)
	f.Len(due, 1)
	f.Equal("passed", due[0].AggregateID)
	page := must(session.ScanKeys(f.ctx, driver.KeyScan{Limits: roomy, Keys: due, Floors: []int64{0}, PerKey: 5})).in(f)
	f.Equal([]string{"4"}, labels(page.Records))

	failing := must(f.Driver.Events(f.ctx, driver.Lookup{Failing: true, Limit: 10})).in(f)
	f.Len(failing, 1)
	f.Equal("not its fault", failing[0].LastError)
	f.Zero(failing[0].Attempts)
}

// checkStaleRelease has an operator retry a dead letter after the relay has listed its key as due, and before
// the relay releases the key's hold, the record that has the key read separately. The relay's ordinary scans
// have passed that event for good, so the hold must stay, or the event would never be read again.
func checkStaleRelease(f *fixture) {
	f.commit(event("t", "k", "e"))
	session := f.soleRelay()
	letPass := deadly
	letPass.LetPass = true
	f.fail(session, f.scanAll(session)[0], letPass)
	stale := f.dueKeys(session)
	f.EqualValues(1, must(f.Driver.RetryDead(f.ctx, driver.Selection{})).in(f))
	f.NoError(session.Release(f.ctx, stale))
	f.Len(f.dueKeys(session), 1)
}

// checkGoneDeadLetter has another relay, which used to own the keys, record two events as published: one
// before the present owner makes it a dead letter, and the other afterwards. Both keys must come due.
func checkGoneDeadLetter(f *fixture) {
	f.commit(event("t", "before", "e"), event("t", "after", "e"))
	session := f.soleRelay()
	records := f.scanAll(session)
	f.acknowledge(records[0])
	f.Empty(f.fail(session, records[0], deadly))
	f.Len(f.fail(session, records[1], deadly), 1)
	f.Len(f.dueKeys(session), 1)
	f.acknowledge(records[1])
	f.Len(f.dueKeys(session), 2)
}
