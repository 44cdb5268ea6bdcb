package bench

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/mysqltest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// The benchmarks of MySQL, MariaDB and SQLite. The servers have their default settings, and SQLite has the command's.

const sqlBacklog = 100_000

var (
	oursWithoutTrigger = contender{name: "outbox-no-trigger"}
	// The fastest of each of Watermill's schemas on MySQL, among batches of 100, 1,000 and 5,000.
	mysqlPeers = []contender{
		watermillSettings{Batch: 1000}.contender("watermill-offsets"),
		watermillSettings{Queue: true, DeleteOnAck: true, Batch: 5000}.contender("watermill-queue"),
	}
)

// sqlStage is a stage on one of these databases.
type sqlStage struct {
	stage
	kind databases.Kind
}

func onEachDatabase(b *testing.B, run func(*testing.B, sqlStage)) {
	on := func(name string, kind func(*testing.B) databases.Kind) {
		b.Run(name, func(b *testing.B) {
			run(b, sqlStage{stage{name: strings.TrimPrefix(b.Name(), "Benchmark"), broker: redisInMemory.start(b)}, kind(b)})
		})
	}
	on("mysql", func(b *testing.B) databases.Kind {
		return databases.OnMySQL(testenv.Own(b, mysqltest.StartMySQL), mysqltest.Admin)
	})
	on("mariadb", func(b *testing.B) databases.Kind {
		return databases.OnMySQL(testenv.Own(b, mysqltest.StartMariaDB), mysqltest.Admin)
	})
	on("sqlite", func(*testing.B) databases.Kind { return databases.PureGoSQLite })
}

// sqlTrial is a trial on one of these databases.
type sqlTrial struct {
	*trial
	database *databases.Database
}

func (s sqlStage) open(tb testing.TB, c contender) sqlTrial {
	db := s.kind.New(tb)
	t := &trial{stage: s.stage, contender: c, tb: tb, ledger: newLedger(standard), db: &testenv.Database{URL: db.URL}}
	t.topics = s.broker.open(tb, t.ledger)
	if db.Dialect == "mysql" {
		tb.Cleanup(func() { db.Exec("DROP DATABASE " + db.Schema) }) // Purging its rows would fall on the next trial.
	}
	if c.name == oursWithoutTrigger.name {
		db.Exec("DROP TRIGGER outbox_gate")
	}
	if w := c.job.Watermill; w != nil {
		subscriber, err := w.subscriber(onMySQL(db.DB))
		require.NoError(tb, err)
		require.NoError(tb, errors.Join(subscriber.SubscribeInitialize(envelopeTopic), subscriber.Close()))
	}
	return sqlTrial{t, db}
}

// commit runs a transaction that enqueues the contender's way, after any statement of its own.
func (t sqlTrial) commit(ctx context.Context, first func(*sql.Tx) error, events func() []outbox.Event) error {
	tx, err := t.database.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if first != nil {
		if err := first(tx); err != nil {
			return err
		}
	}
	switch batch := events(); {
	case t.contender.job.Watermill != nil:
		err = t.contender.job.Watermill.publish(onMySQL(nil), wmsql.TxFromStdSQL(tx), batch)
	case t.contender.name == textbook.name:
		e := batch[0]
		_, err = tx.ExecContext(ctx, "INSERT INTO textbook (id, aggregate_type, aggregate_id, event_type, payload) VALUES (?, ?, ?, ?, ?)",
			e.ID, e.AggregateType, e.AggregateID, e.Type, string(e.Payload))
	default:
		err = t.database.Store.EnqueueSQL(ctx, tx, batch...)
	}
	return errors.Join(err, tx.Commit())
}

// drain fills a backlog and empties it. A peer has finished when the broker has the last event, and ours
// only when it has also recorded that and exited.
func (t sqlTrial) drain(count int) (perSecond float64) {
	for ; count > 0; count -= 1000 {
		require.NoError(t.tb, t.commit(t.tb.Context(), nil, func() []outbox.Event { return t.ledger.nextOfAnyKeys(min(count, 1000)) }))
	}
	t.startRelay()
	first := t.awaitStored()
	if t.contender.job.Watermill == nil {
		t.stopRelays()
		defer func() { require.Zero(t.tb, t.database.Count("outbox_events")) }()
	}
	return first.perSecond()
}

func BenchmarkDatabaseDrain(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, s sqlStage) {
		contenders := []contender{ours, oursWithoutHistory}
		if s.kind.Dialect == "mysql" {
			contenders = slices.Concat(contenders, []contender{oursWithoutTrigger}, mysqlPeers)
		}
		for range *rounds {
			for _, c := range contenders {
				measure(b, c.name, func(b *testing.B) {
					t := s.open(b, c)
					t.record("events/s", t.drain(sqlBacklog))
					t.judge()
				})
			}
		}
		for _, peer := range mysqlPeers {
			s.compare("events/s", ours.name, peer.name)
			s.compare("events/s", oursWithoutHistory.name, peer.name)
		}
	})
}

// BenchmarkWatermillSettingsOnMySQL finds the settings of mysqlPeers.
func BenchmarkWatermillSettingsOnMySQL(b *testing.B) {
	kind := databases.OnMySQL(testenv.Own(b, mysqltest.StartMySQL), mysqltest.Admin)
	s := sqlStage{stage{name: "WatermillSettingsOnMySQL", broker: redisInMemory.start(b)}, kind}
	for range *rounds {
		for _, c := range everyWatermill() {
			measure(b, c.name, func(b *testing.B) {
				t := s.open(b, c)
				t.record("events/s", t.drain(sqlBacklog))
			})
		}
	}
}

// BenchmarkDatabasePoll times an empty poll before and after many events have passed, while a snapshot keeps their deleted rows.
func BenchmarkDatabasePoll(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, s sqlStage) {
		for range *rounds {
			for _, c := range []contender{ours, oursWithoutTrigger} {
				if c.name == ours.name || s.kind.Dialect == "mysql" {
					measure(b, c.name, func(b *testing.B) { s.open(b, c).pollBehindSnapshot() })
				}
			}
		}
	})
}

func (t sqlTrial) pollBehindSnapshot() {
	ctx := t.tb.Context()
	snapshot, err := t.database.DB.Conn(ctx)
	require.NoError(t.tb, err)
	defer snapshot.Close()
	_, err = snapshot.ExecContext(ctx, "BEGIN")
	require.NoError(t.tb, errors.Join(err, snapshot.QueryRowContext(ctx, "SELECT count(*) FROM outbox_events").Scan(new(int))))
	before := t.record("µs/fresh-poll", t.medianPoll())
	t.drain(200_000)
	t.record("behind/fresh", t.record("µs/poll-behind", t.medianPoll())/before)
	_, err = snapshot.ExecContext(ctx, "ROLLBACK")
	require.NoError(t.tb, err)
}

// medianPoll polls as a relay does, from the floor that the last poll gave.
func (t sqlTrial) medianPoll() (microseconds float64) {
	ctx := t.tb.Context()
	session, err := driver.Of(t.database.Store).Join(ctx, driver.Member{Lease: time.Hour, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t.tb, err)
	scan := driver.Scan{Limits: driver.Limits{Events: 1000, Bytes: 1 << 20}, Shards: ^driver.Shards(0), Except: true}
	took := make([]time.Duration, 200)
	for i := range took {
		began := time.Now()
		page, err := session.Scan(ctx, scan)
		require.NoError(t.tb, err)
		took[i], scan.Floor = time.Since(began), page.Floor
	}
	require.NoError(t.tb, session.Leave(ctx))
	slices.Sort(took)
	return float64(took[len(took)/2].Nanoseconds()) / 1000
}

// BenchmarkDatabaseWriters has transactions that each update an order and enqueue one event, with no relay running.
func BenchmarkDatabaseWriters(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, s sqlStage) {
		contenders, writers := []contender{textbook, ours, oursWithoutTrigger}, 8
		if s.kind.Dialect == "sqlite" {
			contenders, writers = contenders[:2], 1
		}
		for range *rounds {
			for _, c := range contenders {
				measure(b, c.name, func(b *testing.B) {
					t := s.open(b, c)
					t.record("transactions/s", t.write(writers, 8000))
				})
			}
		}
		s.compare("transactions/s", ours.name, textbook.name)
		s.compare("transactions/s", oursWithoutTrigger.name, textbook.name)
	})
}

func (t sqlTrial) write(writers, transactions int) (perSecond float64) {
	key := map[string]string{"mysql": "BIGINT AUTO_INCREMENT", "sqlite": "INTEGER"}[t.database.Dialect]
	t.database.Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY, version INTEGER NOT NULL DEFAULT 0)",
		"INSERT INTO orders (id) WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 99) "+
			"SELECT a.n * 100 + b.n FROM d a, d b",
		"CREATE TABLE textbook (number "+key+" PRIMARY KEY, id CHAR(36), aggregate_type TEXT, aggregate_id TEXT, event_type TEXT, payload TEXT)")
	began := time.Now()
	group, ctx := errgroup.WithContext(t.tb.Context())
	for range writers {
		group.Go(func() (err error) {
			for i := 0; i < transactions/writers && err == nil; i++ {
				key := t.ledger.pickKey()
				err = t.commit(ctx, func(tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, "UPDATE orders SET version = version + 1 WHERE id = ?", key)
					return err
				}, func() []outbox.Event { return []outbox.Event{t.ledger.next(key)} })
			}
			return err
		})
	}
	require.NoError(t.tb, group.Wait())
	return float64(transactions) / time.Since(began).Seconds()
}

func TestEveryRelayPassesATrialOnMySQL(t *testing.T) {
	s := sqlStage{stage{broker: redisInMemory.start(t)}, databases.MariaDB}
	for _, c := range append([]contender{ours}, mysqlPeers...) {
		t.Run(c.name, func(t *testing.T) {
			trial := s.open(t, c)
			trial.drain(100)
			trial.judge()
			require.Equal(t, 100, trial.ledger.verdict().Delivered)
		})
	}
}
