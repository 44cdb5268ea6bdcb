package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

const (
	accounts       = 2000
	eventsPerWrite = 20
)

// change is an event's payload. Each account's committed versions are 1, 2, 3 and so on.
type change struct {
	Account    int  `json:"account"`
	Version    int  `json:"version"`
	RolledBack bool `json:"rolled_back"`
}

var errRolledBack = errors.New("rolled back on purpose")

// bumpSQL raises the versions of four accounts by five each, locking them in order.
const bumpSQL = `UPDATE accounts SET version = version + 5
	WHERE id IN (SELECT id FROM accounts WHERE id BETWEEN $1 AND $1 + 3 ORDER BY id FOR UPDATE)
	RETURNING id AS account, version`

// workload writes through pgx, GORM and plain SQL at once, and rolls one write in ten back.
type workload struct {
	db        *testenv.Database
	topic     string
	orm       *gorm.DB
	box       *ormadapter.Outbox
	committed atomic.Int64
}

func newWorkload(t *testing.T) *workload {
	t.Helper()
	w := &workload{db: testenv.NewDatabase(t), topic: testenv.Name()}
	w.db.Exec("CREATE TABLE accounts (id integer PRIMARY KEY, version integer NOT NULL DEFAULT 0)")
	w.db.Exec("INSERT INTO accounts SELECT generate_series(1, $1::integer)", accounts)
	pool, err := sql.Open("pgx", w.db.URL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	w.orm, err = gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	w.box, err = ormadapter.New(w.orm, store.Config{})
	require.NoError(t, err)
	return w
}

// write starts six writers. The returned function lets them commit at least that many events, and stops them.
func (w *workload) write(t *testing.T) (finish func(atLeast int64)) {
	t.Helper()
	var target atomic.Int64
	target.Store(1 << 62)
	group, ctx := errgroup.WithContext(t.Context())
	for i, write := range []func(context.Context, int, bool) error{w.viaPgx, w.viaGORM, w.viaSQL, w.viaPgx, w.viaGORM, w.viaSQL} {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		group.Go(func() error {
			for w.committed.Load() < target.Load() {
				first := 1 + random.IntN(accounts-3)
				if random.IntN(20) == 0 {
					first = 1 // Some accounts are contended.
				}
				switch err := write(ctx, first, random.IntN(10) == 0); {
				case err == nil:
					w.committed.Add(eventsPerWrite)
				case !errors.Is(err, errRolledBack):
					return err
				}
			}
			return nil
		})
	}
	return func(atLeast int64) {
		t.Helper()
		target.Store(atLeast)
		require.NoError(t, group.Wait())
	}
}

func (w *workload) events(bumped []change, rollBack bool) (events []outbox.Event) {
	for back := 4; back >= 0; back-- {
		for _, c := range bumped {
			events = append(events, outbox.Event{
				AggregateType: w.topic, AggregateID: strconv.Itoa(c.Account), Type: "changed",
				Payload: fmt.Appendf(nil, `{"account":%d,"version":%d,"rolled_back":%t}`, c.Account, c.Version-back, rollBack),
			})
		}
	}
	return events
}

func verdict(err error, rollBack bool) error {
	if err == nil && rollBack {
		return errRolledBack
	}
	return err
}

func (w *workload) viaPgx(ctx context.Context, first int, rollBack bool) error {
	return pgx.BeginFunc(ctx, w.db.Pool, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, bumpSQL, first)
		bumped, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[change])
		if err != nil {
			return err
		}
		return verdict(w.db.Store.Enqueue(ctx, tx, w.events(bumped, rollBack)...), rollBack)
	})
}

func (w *workload) viaGORM(ctx context.Context, first int, rollBack bool) error {
	return w.orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		var bumped []change
		if err := tx.Raw(bumpSQL, first).Scan(&bumped).Error; err != nil {
			return err
		}
		return verdict(w.box.Enqueue(tx, w.events(bumped, rollBack)...), rollBack)
	})
}

func (w *workload) viaSQL(ctx context.Context, first int, rollBack bool) error {
	return pgx.BeginFunc(ctx, w.db.Pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, bumpSQL, first); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO outbox_events (aggregate_type, aggregate_id, event_type, payload)
			SELECT $2, id, 'changed', json_build_object('account', id, 'version', v, 'rolled_back', $3::boolean)
			FROM accounts, generate_series(version - 4, version) v WHERE id BETWEEN $1 AND $1 + 3 ORDER BY v`, first, w.topic, rollBack)
		return verdict(err, rollBack)
	})
}

// waitForMore waits until this many more events have been published.
func (w *workload) waitForMore(t *testing.T, events int) {
	t.Helper()
	target := w.db.Count("outbox_history") + events
	testenv.WaitFor(t, "more events to be published", func() bool { return w.db.Count("outbox_history") >= target })
}
