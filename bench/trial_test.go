package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// stage is the servers that a benchmark's contenders share.
type stage struct {
	name     string
	postgres *servers.Postgres
	broker   broker
}

// newStage leaves PostgreSQL's memory and durability at their defaults, and allows it more WAL.
func newStage(tb testing.TB, kind brokerKind, settings ...string) stage {
	postgres := testenv.Own(tb, servers.StartPostgres, append(settings, "max_wal_size=8GB", "wal_level=logical", "wal_sender_timeout=10min")...)
	return stage{strings.TrimPrefix(tb.Name(), "Benchmark"), postgres, kind.start(tb)}
}

// trial is one contender on a database and topics of its own.
type trial struct {
	stage
	contender contender
	tb        testing.TB
	db        *testenv.Database
	ledger    *ledger
	topics    topics
	relays    []*relay
	debezium  *kafkatest.Debezium
	consuming bool
}

// try runs a trial, has it judged, and removes all that it made.
func (s stage) try(b *testing.B, c contender, load workload, run func(*trial)) {
	measure(b, c.name, func(b *testing.B) {
		t := s.open(b, c, load)
		run(t)
		t.judge()
	})
}

// measure runs a trial as a benchmark of its own, whose failure ends the one above it.
func measure(b *testing.B, name string, trial func(*testing.B)) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			trial(b)
		}
		b.ReportMetric(0, "ns/op")
	})
	if b.Failed() {
		b.FailNow()
	}
	debug.FreeOSMemory()
}

// inRounds is for trials that are open side by side, and take turns.
func inRounds(b *testing.B, round func(*testing.B)) {
	for range *rounds {
		b.Run("round", func(b *testing.B) {
			for b.Loop() {
				round(b)
			}
		})
		debug.FreeOSMemory()
	}
}

func (s stage) open(tb testing.TB, c contender, load workload) *trial {
	t := &trial{stage: s, contender: c, tb: tb, ledger: newLedger(load)}
	tb.Cleanup(t.dropDatabase)
	t.db, t.topics = testenv.EmptyDatabase(tb, s.postgres), s.broker.open(tb, t.ledger)
	t.db.Exec(`CREATE TABLE orders (id integer PRIMARY KEY, version integer NOT NULL DEFAULT 0) WITH (fillfactor = 50)`)
	t.db.Exec(`INSERT INTO orders SELECT generate_series(0, $1::integer)`, load.keys)
	t.db.Exec(`ANALYZE orders`)
	if c.prepare != nil {
		c.prepare(t)
	}
	return t
}

// dropDatabase keeps its vacuuming from falling on the next trial.
func (t *trial) dropDatabase() {
	ctx := context.WithoutCancel(t.tb.Context())
	admin, err := pgx.Connect(ctx, t.postgres.URL("postgres"))
	require.NoError(t.tb, err)
	defer admin.Close(ctx)
	require.NoError(t.tb, testenv.Retry(ctx, func() error { // A slot's reader takes a moment to go.
		_, slotErr := admin.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = $1", t.db.Name)
		_, err := admin.Exec(ctx, "DROP DATABASE IF EXISTS "+t.db.Name+" WITH (FORCE)")
		return errors.Join(slotErr, err)
	}))
}

func (t *trial) startRelay() {
	if t.contender.connect != nil {
		t.debezium = t.contender.connect(t)
		t.db.WaitForCount(1, "pg_replication_slots WHERE active")
		return
	}
	j := t.contender.job
	j.DatabaseURL, j.BrokerURL = t.db.URL, t.broker.URL()
	t.relays = append(t.relays, startJob(t.tb, j))
}

// stopRelays returns the usage of the first.
func (t *trial) stopRelays() (used usage) {
	for _, r := range slices.Backward(t.relays) {
		used = r.stop(t.tb)
	}
	t.relays = nil
	return used
}

func (t *trial) startConsumer() {
	if !t.consuming {
		t.consuming = true
		testenv.Background(t.tb, t.topics.consume)
	}
}

// progress is when work was first seen to be under way, and how much was then left.
type progress struct {
	at   time.Time
	left int
}

// perSecond leaves out a relay's launch, which would weigh more on a short backlog than on a long one.
func (p progress) perSecond() float64 { return float64(p.left) / time.Since(p.at).Seconds() }

// await waits until nothing is left, for as long as that keeps shrinking. It looks
// seldom while the end is far off, so as to take little from what is being timed.
func (t *trial) await(what string, left func() int) (first progress) {
	for lowest, since := left(), time.Now(); lowest > 0; {
		var pause time.Duration
		if elapsed := time.Since(first.at); lowest < first.left {
			pause = min(time.Duration(float64(elapsed)*float64(lowest)/float64(first.left-lowest))/4, elapsed/2, time.Second)
		}
		time.Sleep(max(pause, 2*time.Millisecond))
		for _, r := range t.relays {
			r.requireRunning(t.tb)
		}
		if now := left(); now < lowest {
			if lowest, since = now, time.Now(); first.at.IsZero() {
				first = progress{since, lowest}
			}
		} else if time.Since(since) > testenv.Patience {
			t.tb.Fatalf("gave up waiting for %s, with %d left", what, now)
		}
	}
	return first
}

func (t *trial) awaitStored() progress {
	written, _ := t.ledger.counts()
	return t.await("the broker to have every event", func() int { return written - t.topics.stored() })
}

func (t *trial) awaitConsumed() {
	t.await("the consumer to have every event", func() int {
		written, delivered := t.ledger.counts()
		return written - delivered
	})
}

// judge reads all that the broker has, so that a duplicate cannot hide behind the last event.
func (t *trial) judge() {
	t.awaitStored()
	t.stopRelays()
	stored := t.topics.stored()
	t.startConsumer()
	t.await("the consumer to reach the end", func() int {
		_, delivered := t.ledger.counts()
		return stored - delivered
	})
	require.NoError(t.tb, t.ledger.verdict().Err())
}

func (t *trial) walPosition() float64 {
	return testenv.Value[float64](t.db, "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8")
}

func (t *trial) databaseCPU() time.Duration {
	file, err := os.ReadFile(filepath.Join(t.postgres.DataDir(), "postmaster.pid"))
	require.NoError(t.tb, err)
	pid, err := strconv.Atoi(strings.Fields(string(file))[0])
	require.NoError(t.tb, err)
	cpu, err := cpuOf(pid)
	require.NoError(t.tb, err)
	return cpu
}

func TestEveryRelayPassesATrial(t *testing.T) {
	s := newStage(t, redisInMemory)
	for _, c := range []contender{ours, watermillOffsets, watermillQueue, textbook} {
		t.Run(c.name, func(t *testing.T) {
			trial := s.open(t, c, standard)
			trial.drain(100)
			trial.goLive(thousandASecond, 10)
			trial.judge()
			require.Equal(t, 111, trial.ledger.verdict().Delivered)
		})
	}
}
