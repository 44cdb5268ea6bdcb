package bench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/testenv"
)

// BenchmarkCost finds what a relay adds to light traffic. The same writers run at a steady pace without a relay and then
// with one. No consumer runs meanwhile, and the broker's CPU is not counted.
func BenchmarkCost(b *testing.B) {
	s := newStage(b, redisInMemory)
	for _, perSecond := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(perSecond), func(b *testing.B) {
			s.name = fmt.Sprint("Cost/", perSecond)
			for range *rounds {
				s.try(b, ours, standard, func(t *trial) { t.cost(traffic{writers: 8, eventsEach: 1, perSecond: perSecond}) })
			}
		})
	}
}

func (t *trial) cost(flow traffic) {
	const seconds, warmUpSeconds = 10, 2
	write, events := t.writers(flow), seconds*flow.perSecond
	measured := func() spent {
		write(warmUpSeconds * flow.perSecond)
		before := t.spentSoFar()
		write(events)
		return t.spentSoFar().eachSince(before, events)
	}
	alone := measured()
	t.startRelay()
	t.awaitStored()
	relayed := measured()

	added := relayed.relay + relayed.database - alone.database
	t.record("writers-µs/event", alone.writers)
	t.record("writers'-database-µs/event", alone.database)
	t.record("relay-µs/event", relayed.relay)
	t.record("relay's-database-µs/event", relayed.database-alone.database)
	t.record("added/writers'-CPU", added/(alone.writers+alone.database))
	t.record("relay's-transactions/event", relayed.transactions-alone.transactions)
}

// spent is microseconds of CPU, by process, and the transactions that the database has counted.
type spent struct {
	writers, database, relay float64
	transactions             float64
}

// spentSoFar misses the transactions in which PostgreSQL passes notifications on, since a backend that only
// listens does not report its counts.
func (t *trial) spentSoFar() (s spent) {
	var self syscall.Rusage
	require.NoError(t.tb, syscall.Getrusage(syscall.RUSAGE_SELF, &self))
	s.writers = microseconds(time.Duration(self.Utime.Nano() + self.Stime.Nano()))
	s.database = microseconds(t.databaseCPU())
	for _, r := range t.relays {
		used, err := cpuOf(r.process.Pid)
		require.NoError(t.tb, err)
		s.relay += microseconds(used)
	}
	s.transactions = testenv.Value[float64](t.db,
		"SELECT (xact_commit + xact_rollback)::float8 FROM pg_stat_database WHERE datname = current_database()")
	return s
}

func (s spent) eachSince(before spent, events int) spent {
	count := float64(events)
	return spent{
		writers: (s.writers - before.writers) / count, database: (s.database - before.database) / count,
		relay: (s.relay - before.relay) / count, transactions: (s.transactions - before.transactions) / count,
	}
}

func microseconds(d time.Duration) float64 { return float64(d.Microseconds()) }
