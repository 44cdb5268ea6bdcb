package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// cancelRace schedules events, and cancels each at about the moment when it comes due.
type cancelRace struct {
	db    *testenv.Database
	topic string
	// cancelled maps the name of each event to whether its cancel was in time and committed.
	mu        sync.Mutex
	cancelled map[string]bool
}

func (r *cancelRace) runOne(ctx context.Context, random *rand.Rand, name string) error {
	const delay = 20 * time.Millisecond
	event := testenv.Event(r.topic, name, "e")
	event.Schedule = outbox.Schedule{After: delay, Name: name}
	if err := pgx.BeginFunc(ctx, r.db.Pool, func(tx pgx.Tx) error { return r.db.Store.Enqueue(ctx, tx, event) }); err != nil {
		return err
	}
	retry.Sleep(ctx, time.Duration(random.Int64N(int64(2*delay))))
	tx, err := r.db.Pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	inTime, err := r.db.Store.Cancel(ctx, tx, name)
	retry.Sleep(ctx, time.Duration(random.Int64N(int64(delay)))) // The cancel stays open past the due time.
	commits := random.IntN(5) > 0
	if err == nil && commits {
		err = tx.Commit(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cancelled[name] = inTime && commits
	return err
}

func (r *cancelRace) counts() (inTime, others int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cancelled := range r.cancelled {
		if cancelled {
			inTime++
		}
	}
	return inTime, len(r.cancelled) - inTime
}

func TestEachScheduledEventIsSentOrCancelledWhileRelaysAreKilled(t *testing.T) {
	db, url := testenv.NewDatabase(t), redistest.Shared(t).URL()
	race := &cancelRace{db: db, topic: testenv.Name(), cancelled: map[string]bool{}}
	// Enqueueing takes a moment, so that cancels and kills meet relays in the middle of it.
	db.Exec(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.004); RETURN NEW; END';
		CREATE TRIGGER dawdle BEFORE INSERT ON outbox_events FOR EACH ROW EXECUTE FUNCTION dawdle()`)
	start := func() *process {
		relay := startRelay(t, db.URL, url, "--lease-duration", "1s")
		relay.waitForShards(db)
		return relay
	}
	relays := []*process{start(), start()}
	stopRacing := testenv.Background(t, func(racing context.Context) error {
		var racers errgroup.Group
		for racer := range uint64(8) {
			racers.Go(func() (err error) {
				random := rand.New(rand.NewPCG(racer, 17))
				for i := 0; err == nil && racing.Err() == nil; i++ {
					err = race.runOne(context.WithoutCancel(racing), random, fmt.Sprint(racer, "-", i))
				}
				return err
			})
		}
		return racers.Wait()
	})
	const kills = 6
	for kill := 1; kill <= kills; kill++ {
		testenv.WaitFor(t, "both outcomes, and a relay at work", func() bool {
			inTime, others := race.counts()
			return min(inTime, others) >= 30*kill && db.Count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") > 0
		})
		relays[0].kill()
		relays = append(relays[1:], start())
	}
	stopRacing()
	db.WaitForCount(0, "outbox_scheduled")
	db.WaitUntilDrained()

	sent := map[string]bool{}
	for _, msg := range readAll(t, url, race.topic) {
		sent[msg.Metadata[outbox.HeaderAggregateID]] = true
	}
	for name, cancelled := range race.cancelled {
		require.NotEqual(t, cancelled, sent[name], "%s was both cancelled and sent, or neither", name)
	}
	inTime, others := race.counts()
	require.Equal(t, others, db.Count("outbox_history"), "each entered the outbox once")
	t.Logf("%d cancelled and %d sent, through %d kills", inTime, others, kills)
}
