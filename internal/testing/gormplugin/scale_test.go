package gormplugin

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// It counts allocations, which queries and walks over the model's events both cost, and so cannot be parallel.
func TestAWriteCostsTheSameHoweverManyCameBeforeItInTheTransaction(t *testing.T) {
	testenv.Slow(t)
	s, o := openShop(t, onPostgres), &order{}
	const saves, backlog = 20, 5000
	s.gave(s.Create(o).Error)
	allocatedBySaves := func(tx *gorm.DB) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range saves {
			require.NoError(t, tx.Save(o.become("changed")).Error)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	require.NoError(t, s.Transaction(func(tx *gorm.DB) error {
		first := allocatedBySaves(tx)
		for range backlog {
			o.become("piled up")
		}
		require.NoError(t, tx.Save(o).Error)
		allocatedBySaves(tx)
		require.Less(t, allocatedBySaves(tx), 2*first)
		return nil
	}))
	require.NoError(t, s.Save(o).Error)
	require.Equal(t, 3*saves+backlog, s.count("outbox_events"))
}

func TestASavepointLosesOnlyItsOwnOfAModelsManyWrites(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		o := &order{}
		s.gave(s.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, errors.Join(tx.Save(o.become("a")).Error, tx.Save(o.become("b")).Error))
			require.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Save(o.become("c")).Error, tx.Save(o.become("d")).Error, errRollBack)
			}), errRollBack)
			return errors.Join(tx.Save(o.become("e")).Error, tx.Save(o.become("f")).Error)
		}), "order 1 a", "order 1 b", "order 1 c", "order 1 d", "order 1 e", "order 1 f")
	})
}

func TestARetryThatRecordsManyEventsInAnotherOrderSendsEachOnce(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		o := &order{ID: 1}
		try := func(outcome error, amounts ...int) error {
			return s.Transaction(func(tx *gorm.DB) error {
				for _, amount := range amounts {
					o.Record("order", "charged", amount)
				}
				return errors.Join(tx.Save(o).Error, outcome)
			})
		}
		require.ErrorIs(t, try(errRollBack, 1, 2, 2, 3), errRollBack)
		require.ErrorIs(t, try(errRollBack, 3, 2, 4), errRollBack)
		require.NoError(t, try(nil, 2, 2, 2, 4, 1))
		require.Equal(t, []string{"1", "2", "2", "3", "4", "2"},
			s.column("payload"))
	})
}

// The time for an event should not grow with their number. Each operation records them, rolls back, and records them again.
func BenchmarkManyEventsOnOneModel(b *testing.B) {
	db, box := connect(b, onPostgres, databases.PostgreSQL.Empty(b))
	require.NoError(b, errors.Join(db.Use(box), db.AutoMigrate(&order{})))
	for _, events := range []int{2_500, 10_000, 40_000} {
		b.Run(fmt.Sprint(events), func(b *testing.B) {
			for b.Loop() {
				o := &order{}
				for _, outcome := range []error{errRollBack, nil} {
					require.ErrorIs(b, db.Transaction(func(tx *gorm.DB) error {
						for i := range events {
							o.Record("order", "counted", i)
						}
						return errors.Join(tx.Save(o).Error, outcome)
					}), outcome)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*events), "µs/event")
		})
	}
}
