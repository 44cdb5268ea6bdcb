package ormadapter_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// order records events.
type order struct {
	outbox.Recorder
	ID        uint           `json:"id"`
	Status    string         `json:"status" gorm:"check:status <> 'illegal'"`
	DeletedAt gorm.DeletedAt `json:"-"`
	Lines     []line         `json:"-"`
}

func newOrder(status string) *order { return (&order{}).become(status) }

func (o *order) become(status string) *order {
	o.Status = status
	o.Record("order", status, o)
	return o
}

// line derives its events from each write.
type line struct {
	ID      uint
	OrderID *uint
	Item    string `gorm:"unique"`
}

func (l *line) OutboxEvents(change outbox.Change) ([]outbox.Event, error) {
	if l.Item == "failing" {
		return nil, errRollBack
	}
	event, err := outbox.NewEvent("line", "", string(change), l.Item)
	return []outbox.Event{event}, err
}

// ticket records in a hook, and has a key that is not a number.
type ticket struct {
	outbox.Recorder
	ID   uuid.UUID `gorm:"type:uuid;default:gen_random_uuid()"`
	Note string    `gorm:"check:note <> 'illegal'"`
}

func (t *ticket) BeforeSave(*gorm.DB) error {
	t.Record("ticket", "saved", t.Note)
	return nil
}

// shop is a database with the plugin, on a pool of one connection.
type shop struct {
	*gorm.DB
	t        *testing.T
	database *testenv.Database
	seen     int
}

func openShop(t *testing.T, dialect postgres.Config, config gorm.Config) *shop {
	t.Helper()
	database, db, box := open(t, dialect, config)
	require.NoError(t, db.Use(box))
	require.NoError(t, db.AutoMigrate(&order{}, &line{}, &ticket{}))
	return &shop{DB: db, t: t, database: database}
}

// gave checks a write, and the events that have been committed since the last check.
func (s *shop) gave(err error, want ...string) {
	s.t.Helper()
	require.NoError(s.t, err)
	got := testenv.Column[string](s.database, "SELECT concat_ws(' ', aggregate_type, aggregate_id, event_type) FROM outbox_events ORDER BY sequence OFFSET $1", s.seen)
	require.Equal(s.t, append([]string{}, want...), got)
	s.seen += len(got)
}

func (s *shop) refused(err error, reason string) {
	s.t.Helper()
	require.ErrorContains(s.t, err, reason)
	s.gave(nil)
}

func inEveryMode(t *testing.T, test func(t *testing.T, s *shop)) {
	t.Helper()
	t.Parallel()
	t.Run("default", func(t *testing.T) { test(t, openShop(t, postgres.Config{}, gorm.Config{})) })
	if testing.Short() {
		return // Each mode takes a database of its own.
	}
	t.Run("PrepareStmt", func(t *testing.T) { test(t, openShop(t, postgres.Config{}, gorm.Config{PrepareStmt: true})) })
	t.Run("SkipDefaultTransaction", func(t *testing.T) {
		test(t, openShop(t, postgres.Config{PreferSimpleProtocol: true}, gorm.Config{SkipDefaultTransaction: true}))
	})
}

func TestEachKindOfWriteEnqueuesWhatWasRecordedOnce(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		o := newOrder("placed")
		s.gave(s.Create(o).Error, "order 1 placed")
		require.JSONEq(t, `{"id": 1, "status": "placed"}`, testenv.Value[string](s.database, "SELECT payload::text FROM outbox_events"))
		s.gave(s.Save(o).Error)
		s.gave(s.Save(o.become("paid").become("packed")).Error, "order 1 paid", "order 1 packed")
		s.gave(s.Model(o.become("a")).Update("status", "a").Error, "order 1 a")
		s.gave(s.Model(o.become("b")).Updates(map[string]any{"status": "b"}).Error, "order 1 b")
		s.gave(s.Model(o.become("c")).UpdateColumn("status", "c").Error, "order 1 c")
		s.gave(s.Updates(o.become("d")).Error, "order 1 d")
		s.gave(s.Model(&order{ID: 1}).Updates(newOrder("e")).Error, "order 1 e")
		s.gave(s.Model(o.become("f")).Clauses(clause.Returning{}).Update("status", "f").Error, "order 1 f")
		s.gave(s.Session(&gorm.Session{DryRun: true}).Save(o.become("dry")).Error)
		s.gave(s.Delete(o.become("hidden")).Error, "order 1 dry", "order 1 hidden")
		require.Equal(t, 1, s.database.Count("orders WHERE deleted_at IS NOT NULL"))
		s.gave(s.Unscoped().Delete(o.become("erased")).Error, "order 1 erased")

		preset := newOrder("preset")
		preset.ID = 77
		s.gave(s.Save(preset).Error, "order 77 preset")
		s.gave(s.FirstOrCreate(newOrder("found or made"), 78).Error, "order 2 found or made")
	})
}

func TestAnEmitterIsToldWhatChanged(t *testing.T) {
	inEveryMode(t, func(_ *testing.T, s *shop) {
		l := &line{ID: 7, Item: "kettle"}
		s.gave(s.Save(l).Error, "line 7 created")
		s.gave(s.Save(l).Error, "line 7 updated")
		s.gave(s.Save([]*line{l, {ID: 8, Item: "pot"}}).Error, "line 7 updated", "line 8 created")
		s.gave(s.Clauses(clause.OnConflict{DoNothing: true}).Create([]line{{ID: 8, Item: "x"}, {ID: 9, Item: "cup"}}).Error, "line 9 created")
		s.gave(s.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "item"}}, UpdateAll: true}).Create(&line{Item: "cup"}).Error, "line 9 updated")
		s.gave(s.Model(&line{}).Where("id > 0").Update("order_id", nil).Error)
		s.gave(s.Delete(l).Error, "line 7 deleted")
		var gone []line
		s.gave(s.Clauses(clause.Returning{}).Where("id = 8").Delete(&gone).Error, "line 8 deleted")
	})
}

func TestSlicesAndBatches(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		s.gave(s.Create([]*order{newOrder("a"), {}, newOrder("c")}).Error, "order 1 a", "order 3 c")
		var values []order
		var want []string
		for id := 4; id <= 10; id++ {
			values, want = append(values, *newOrder(strconv.Itoa(id))), append(want, fmt.Sprint("order ", id, " ", id))
		}
		s.gave(s.CreateInBatches(&values, 3).Error, want...)
		require.Equal(t, 9, s.database.Count("outbox_events WHERE payload->>'id' = aggregate_id"), "copies give their own ids")
		values[1].become("changed")
		s.gave(s.Save(&values).Error, "order 5 changed")
		values[0].become("gone")
		s.gave(s.Delete(values[:2]).Error, "order 4 gone")
		values[2].become("gone too")
		s.refused(s.Delete(values[1:3]).Error, "only some of its 2 order models")
		require.Equal(t, 2, s.database.Count("orders WHERE deleted_at IS NOT NULL"))
	})
}

func TestAssociations(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		o := newOrder("placed")
		o.Lines = []line{{Item: "kettle"}, {Item: "pot"}}
		s.gave(s.Create(o).Error, "order 1 placed", "line 1 created", "line 2 created")
		s.gave(s.Save(o.become("paid")).Error, "order 1 paid")
		s.gave(s.Model(o.become("grown")).Association("Lines").Append(&line{Item: "cup"}), "order 1 grown", "line 3 created")
		s.gave(s.Session(&gorm.Session{FullSaveAssociations: true}).Save(o).Error, "line 1 updated", "line 2 updated", "line 3 updated")
		s.gave(s.Create(&order{Lines: o.Lines[:1]}).Error, "line 1 updated")

		s.refused(s.Create(&order{ID: 9, Lines: []line{{Item: "failing"}}}).Error, "roll back")
		require.Zero(t, s.database.Count("lines WHERE item = 'failing'"))
	})
}

func TestAFailedOrEmptyWriteEnqueuesNothingAndKeepsTheEvents(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		o := newOrder("placed")
		o.Status = "illegal"
		s.refused(s.Create(o).Error, "check constraint")
		o.Status = "placed"
		s.gave(s.Create(o).Error, "order 2 placed")
		s.gave(s.Model(o.become("paid")).Where("status = 'other'").Update("status", "paid").Error)
		s.gave(s.Delete(&line{ID: 404}).Error)
		s.gave(s.Clauses(clause.OnConflict{DoNothing: true}).Create(o).Error)
		s.gave(s.Save(o).Error, "order 2 paid")

		s.refused(s.Create(newOrder("")).Error, "Type")
		unencodable := &order{}
		unencodable.Record("order", "placed", func() {})
		s.refused(s.Create(unencodable).Error, "JSON")
		require.Error(t, s.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(t, tx.Create(newOrder("")).Error, outbox.ErrInvalidEvent)
			return nil // The error is ignored.
		}))
		require.Equal(t, 1, s.database.Count("orders"))
	})
}

func TestOfThreeNestedTransactionsTheInnerTwoFail(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		middle := newOrder("middle")
		s.gave(s.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, tx.Create(newOrder("outer")).Error)
			require.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, tx.Create(middle).Error)
				return tx.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(newOrder("inner")).Error, errRollBack) })
			}), errRollBack)
			return nil
		}), "order 1 outer")
		s.gave(s.Create(middle).Error, "order 2 middle")
	})
}

func TestARetriedTransactionGivesOneEventPerCommittedChange(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		retry := func(db *gorm.DB, write func(tx *gorm.DB) error) error {
			for range 2 {
				require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error { return errors.Join(write(tx), errRollBack) }), errRollBack)
			}
			return db.Transaction(write)
		}
		o := newOrder("recorded before")
		s.gave(retry(s.DB, func(tx *gorm.DB) error { return tx.Save(o).Error }), "order 1 recorded before")
		s.gave(retry(s.DB, func(tx *gorm.DB) error { return tx.Save(o.become("recorded within")).Error }), "order 1 recorded within")
		s.gave(retry(s.DB, func(tx *gorm.DB) error { return tx.Save(o.become("twice").become("twice")).Error }), "order 1 twice", "order 1 twice")
		s.gave(retry(s.DB, func(tx *gorm.DB) error {
			return errors.Join(tx.Save(o.become("first")).Error, tx.Save(o.become("second")).Error)
		}), "order 1 first", "order 1 second")
		require.Equal(t, 2, s.database.Count("outbox_events WHERE event_type IN ('first', 'second') AND payload->>'status' = event_type"))
		column := "missing"
		twoSteps := func(tx *gorm.DB) error {
			return errors.Join(tx.Save(o.become("sound")).Error, tx.Model(o.become("fragile")).Update(column, "fragile").Error)
		}
		s.refused(s.Transaction(twoSteps), "does not exist")
		column = "status"
		s.gave(s.Transaction(twoSteps), "order 1 sound", "order 1 fragile")
		steps := []string{"always", "only at first"}
		s.gave(retry(s.DB, func(tx *gorm.DB) (err error) {
			for _, step := range steps {
				err = errors.Join(err, tx.Save(o.become(step)).Error)
			}
			steps = steps[:1]
			return err
		}), "order 1 always", "order 1 only at first")
		s.gave(retry(s.DB, func(tx *gorm.DB) error {
			return errors.Join(tx.Save(o.become("alike")).Error, tx.Save(o.become("alike")).Error)
		}), "order 1 alike", "order 1 alike")
		s.gave(s.Transaction(func(tx *gorm.DB) error {
			return retry(tx, func(tx *gorm.DB) error { return tx.Save(o.become("in savepoints")).Error })
		}), "order 1 in savepoints")
		s.gave(retry(s.DB, func(tx *gorm.DB) error { return tx.Save(&line{ID: 1}).Error }), "line 1 created")
		hooked := &ticket{ID: uuid.Max}
		s.gave(retry(s.DB, func(tx *gorm.DB) error { return tx.Save(hooked).Error }), "ticket "+uuid.Max.String()+" saved")

		s.database.Exec("DELETE FROM outbox_events") // As a relay does.
		s.seen = 0
		s.gave(s.Save(o).Error)
		s.gave(s.Save(o.become("in savepoints")).Error, "order 1 in savepoints")
	})
}

func TestAHooksEventHasTheGeneratedKeyAndTheLastTrysPayload(t *testing.T) {
	inEveryMode(t, func(t *testing.T, s *shop) {
		hooked := &ticket{Note: "illegal"}
		s.refused(s.Create(hooked).Error, "check constraint")
		hooked.Note = "mended"
		require.NoError(t, s.Create(hooked).Error)
		s.gave(nil, "ticket "+hooked.ID.String()+" saved")
		require.Equal(t, `"mended"`, testenv.Value[string](s.database, "SELECT payload::text FROM outbox_events"))
	})
}

func TestARecorderThatThePluginCannotReachIsRefused(t *testing.T) {
	type named struct {
		ID     uint
		Events outbox.Recorder `gorm:"-"`
	}
	type pointed struct {
		ID uint
		*outbox.Recorder
	}
	s := openShop(t, postgres.Config{}, gorm.Config{})
	s.refused(s.Create(&named{}).Error, "named.Events would be lost")
	s.refused(s.Create(&pointed{}).Error, "pointed.Recorder would be lost")
}
