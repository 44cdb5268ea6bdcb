package drivertest

import (
	"strconv"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

var sessionChecks = []check{
	{"shards are spread evenly and never shared", checkShares},
	{"an expired session can neither read nor write", checkExpiry},
	{"a relay that leaves frees its shards at once", checkLeave},
}

func checkShares(f *fixture) {
	var sessions []driver.Session
	for relays := 1; relays <= 7; relays++ {
		sessions = append(sessions, f.join(strconv.Itoa(relays), time.Hour))
		for _, session := range sessions {
			share := must(session.Renew(f.ctx)).in(f)
			var surplus driver.Shards
			for shard := range share.Owned.All() {
				if share.Owned.Len()-surplus.Len() > share.Fair {
					surplus |= driver.Only(shard)
				}
			}
			f.NoError(session.HandOver(f.ctx, surplus))
		}
		var taken driver.Shards
		for _, session := range sessions {
			owned := must(session.Renew(f.ctx)).in(f).Owned
			f.Zero(owned & taken)
			if f.Driver.Dialect().HasOneWriter {
				f.Equal(session == sessions[0], owned != 0)
			} else {
				f.InDelta(driver.ShardCount/float64(relays), owned.Len(), 0.99)
			}
			taken |= owned
		}
		f.Equal(everyShard, taken)
	}
}

// checkExpiry plays a relay that freezes, and wakes up after another has taken its shards.
func checkExpiry(f *fixture) {
	f.commit(event("t", "k", "free"), event("t", "busy", "held"))
	frozen := f.join("frozen", time.Second)
	must(frozen.Renew(f.ctx)).in(f)
	records := f.scanAll(frozen)
	must(frozen.Hold(f.ctx, []driver.Hold{{Key: records[1].Key}})).in(f)
	due := f.dueKeys(frozen)
	successor := f.join("successor", time.Hour)
	f.waitFor("the lease to expire", func() bool { return must(successor.Renew(f.ctx)).in(f).Owned == everyShard })

	keyScan := driver.KeyScan{Limits: roomy, Keys: due, Floors: []int64{0}, PerKey: 1}
	for call, err := range map[string]error{
		"Renew":    must(frozen.Renew(f.ctx)).err,
		"Extend":   frozen.Extend(f.ctx),
		"Scan":     must(frozen.Scan(f.ctx, everything())).err,
		"ScanKeys": must(frozen.ScanKeys(f.ctx, keyScan)).err,
		"DueKeys":  must(frozen.DueKeys(f.ctx, everyShard, nil, 1)).err,
		"Hold":     must(frozen.Hold(f.ctx, holdFor(records[0], deadly))).err,
		"Release":  frozen.Release(f.ctx, due),
		"HandOver": frozen.HandOver(f.ctx, everyShard),
		"Report":   frozen.Report(f.ctx, driver.Report{}),
	} {
		f.ErrorIs(err, driver.ErrLeaseLost, call)
	}
	f.NoError(frozen.Leave(f.ctx))
	f.Equal(records[:1], f.scanAll(successor))
	f.Equal(due, f.dueKeys(successor))
	relays := must(f.Driver.Overview(f.ctx)).in(f).Relays
	f.Len(relays, 1)
	f.Len(relays[0].Shards, driver.ShardCount)
}

func checkLeave(f *fixture) {
	first, second := f.soleRelay(), f.join("second", time.Hour)
	f.NoError(first.Extend(f.ctx))
	f.Zero(must(second.Renew(f.ctx)).in(f).Owned)
	for range 2 {
		f.NoError(first.Leave(f.ctx))
	}
	f.Equal(driver.Share{Owned: everyShard, Fair: driver.ShardCount}, must(second.Renew(f.ctx)).in(f))
	f.ErrorIs(first.Extend(f.ctx), driver.ErrLeaseLost)
}
