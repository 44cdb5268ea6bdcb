package bench

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkCost finds the CPU that a relay and its queries add to light traffic. The same writers run at a steady pace on an
// outbox with a relay and on one without. They take short turns, so that a slow spell of the machine falls on both.
// No consumer runs meanwhile, and the broker's CPU is not counted.
func BenchmarkCost(b *testing.B) {
	s := newStage(b, redisInMemory)
	atRates(b, s, []int{100, 1000}, func(relayed *trial, flow traffic) {
		const turns, turnSeconds = 5, 2
		alone := relayed.open(relayed.tb, ours, standard)
		writeAlone, writeRelayed := alone.writers(flow), relayed.writers(flow)
		relayed.startRelay()
		relay, events := relayed.relays[0].process, turnSeconds*flow.perSecond
		writeAlone(events)
		writeRelayed(events)
		var without, with cpuShares
		for range turns {
			require.NoError(relayed.tb, relay.Signal(syscall.SIGSTOP)) // Or its idle polls would count as the writers' work.
			without.addCostOf(relayed, func() { writeAlone(events) })
			require.NoError(relayed.tb, relay.Signal(syscall.SIGCONT))
			with.addCostOf(relayed, func() { writeRelayed(events) })
		}
		each := func(cpu time.Duration) float64 { return float64(cpu.Microseconds()) / float64(turns*events) }
		writers := relayed.record("writers-µs/event", each(without.writers+without.database))
		added := relayed.record("relay-µs/event", each(with.relay)) +
			relayed.record("added-database-µs/event", each(with.database-without.database))
		relayed.record("added/writers", added/writers)
	})
}

// BenchmarkTransactions counts the transactions that a relay starts, in the server's log. The count in pg_stat_database
// lags, and at times includes the transaction in which PostgreSQL itself hands a notification on.
func BenchmarkTransactions(b *testing.B) {
	s := newStage(b, redisInMemory, "log_statement=all")
	relaysOwn := regexp.MustCompile(`: (BEGIN ISOLATION|LISTEN|UNLISTEN) `)
	logged := func(t *trial) int {
		log, err := os.ReadFile(s.postgres.Path("server.log"))
		require.NoError(t.tb, err)
		return len(relaysOwn.FindAllIndex(log, -1))
	}
	atRates(b, s, []int{10, 100}, func(t *trial, flow traffic) {
		const seconds = 10
		write, events := t.goLive(flow, flow.perSecond), seconds*flow.perSecond
		before := logged(t)
		write(events)
		t.record("transactions/event", float64(logged(t)-before)/float64(events))
	})
}

// atRates runs rounds of a trial at each of some numbers of commits a second.
func atRates(b *testing.B, s stage, rates []int, run func(*trial, traffic)) {
	name := s.name
	for _, perSecond := range rates {
		b.Run(fmt.Sprint(perSecond), func(b *testing.B) {
			s.name = fmt.Sprint(name, "/", perSecond)
			for range *rounds {
				s.try(b, ours, standard, func(t *trial) { run(t, traffic{writers: 8, eventsEach: 1, perSecond: perSecond}) })
			}
		})
	}
}

// cpuShares is CPU time by process. The writers run in the benchmark's own.
type cpuShares struct{ writers, database, relay time.Duration }

// addCostOf reads its own process's time innermost, since finding the other processes takes some.
func (c *cpuShares) addCostOf(t *trial, work func()) {
	database, relay := t.databaseCPU(), t.relayCPU()
	writers := t.ownCPU()
	work()
	c.writers += t.ownCPU() - writers
	c.database += t.databaseCPU() - database
	c.relay += t.relayCPU() - relay
}

func (t *trial) ownCPU() time.Duration {
	var self syscall.Rusage
	require.NoError(t.tb, syscall.Getrusage(syscall.RUSAGE_SELF, &self))
	return time.Duration(self.Utime.Nano() + self.Stime.Nano())
}

func (t *trial) relayCPU() time.Duration {
	used, err := cpuOf(t.relays[0].process.Pid)
	require.NoError(t.tb, err)
	return used
}
