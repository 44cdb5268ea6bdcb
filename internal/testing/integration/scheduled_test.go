package integration

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/outboxtest"
	"github.com/outbox/outbox/store"
)

func (o *order) remindAfter(delay time.Duration) *order {
	o.RecordFunc(func() (outbox.Event, error) {
		event, err := outbox.NewEvent("order", "", "reminder", o.Item)
		event.Schedule = outbox.Schedule{After: delay, Name: fmt.Sprint("remind:", o.ID)}
		return event, err
	})
	return o
}

func TestAModelSchedulesAlikeOnSQLiteAndPostgreSQL(t *testing.T) {
	for name, db := range map[string]*gorm.DB{
		"sqlite": openSingle(t, sqlite.Open(":memory:")), "stand-in": openSingle(t, sqlite.Open(":memory:")),
		"postgres": openSingle(t, postgres.Open(testenv.NewDatabase(t).URL)),
	} {
		t.Run(name, func(t *testing.T) {
			var events *outboxtest.Outbox
			if name == "stand-in" {
				events = outboxtest.OnGORM(t, db)
			}
			box, err := ormadapter.New(db, store.Config{})
			require.NoError(t, errors.Join(err, db.Use(box), db.AutoMigrate(&order{})))
			if events == nil {
				events = outboxtest.On(t, box.Store())
			}
			errRollBack := errors.New("roll back")
			cancel := func(name string, then error) (inTime bool) {
				require.Equal(t, then, db.Transaction(func(tx *gorm.DB) (err error) {
					inTime, err = box.Cancel(tx, name)
					require.NoError(t, err)
					return then
				}))
				return inTime
			}
			first, second := (&order{ID: 1, Item: "a"}).remindAfter(time.Hour), (&order{ID: 2, Item: "b"}).remindAfter(time.Minute)
			require.Equal(t, errRollBack, db.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, tx.Create(first).Error)
				return errRollBack
			}))
			events.RequireNotScheduled(outbox.Event{})
			require.NoError(t, errors.Join(db.Create(first).Error, db.Create(second).Error, db.Save(second.remindAfter(3*time.Hour)).Error))
			events.RequireScheduled(outbox.Event{AggregateID: "1", Schedule: outbox.Schedule{After: time.Hour}})
			events.RequireScheduled(outbox.Event{Schedule: outbox.Schedule{Name: "remind:2"}})
			events.RequireNotScheduled(outbox.Event{Schedule: outbox.Schedule{After: time.Minute}})
			require.True(t, cancel("remind:1", errRollBack))

			events.Advance(45 * time.Minute)
			events.RequireNotEnqueued(outbox.Event{})
			events.Advance(15 * time.Minute)
			require.False(t, cancel("remind:1", nil))
			require.True(t, cancel("remind:2", nil))
			require.NoError(t, errors.Join(db.Save(first).Error, db.Save(second).Error)) // Neither schedules its event again.
			events.Advance(24 * time.Hour)
			sent := events.Drain()
			require.Len(t, sent, 1)
			require.Equal(t, `"a"`, string(sent[0].Payload))
			_, err = box.Cancel(db, "remind:1")
			require.ErrorIs(t, err, outbox.ErrNotTransaction)
		})
	}
}
