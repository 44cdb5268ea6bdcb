package gormplugin

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/databases"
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
	Item    string `gorm:"unique;size:50"`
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
	ID   uuid.UUID `gorm:"default:(-)"`
	Note string
}

func (t *ticket) BeforeSave(*gorm.DB) error {
	t.Record("ticket", "saved", t.Note)
	return nil
}

func TestEachKindOfWriteEnqueuesWhatWasRecordedOnce(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		o := newOrder("placed")
		s.gave(s.Create(o).Error, "order 1 placed")
		require.JSONEq(t, `{"id": 1, "status": "placed"}`, s.column("payload")[0])
		s.gave(s.Save(o).Error)
		s.gave(s.Save(o.become("paid").become("packed")).Error, "order 1 paid", "order 1 packed")
		s.gave(s.Model(o.become("a")).Update("status", "a").Error, "order 1 a")
		s.gave(s.Model(o.become("b")).Updates(map[string]any{"status": "b"}).Error, "order 1 b")
		s.gave(s.Model(o.become("c")).UpdateColumn("status", "c").Error, "order 1 c")
		s.gave(s.Updates(o.become("d")).Error, "order 1 d")
		s.gave(s.Model(&order{ID: 1}).Updates(newOrder("e")).Error, "order 1 e")
		if s.setup.kind.Name != databases.MariaDB.Name { // GORM sends it a clause that it lacks.
			s.gave(s.Model(o.become("f")).Clauses(clause.Returning{}).Update("status", "f").Error, "order 1 f")
		}
		s.gave(s.Session(&gorm.Session{DryRun: true}).Save(o.become("dry")).Error)
		s.gave(s.Delete(o.become("hidden")).Error, "order 1 dry", "order 1 hidden")
		require.Equal(t, 1, s.count("orders WHERE deleted_at IS NOT NULL"))
		s.gave(s.Unscoped().Delete(o.become("erased")).Error, "order 1 erased")

		preset := newOrder("preset")
		preset.ID = 77
		s.gave(s.Save(preset).Error, "order 77 preset")
		made := newOrder("found or made")
		require.NoError(t, s.FirstOrCreate(made, 99).Error)
		s.gave(nil, fmt.Sprint("order ", made.ID, " found or made"))
	})
}

func TestAnEmitterIsToldWhatChanged(t *testing.T) {
	in(t, everyMode, func(_ *testing.T, s *shop) {
		l := &line{ID: 7, Item: "kettle"}
		s.gave(s.Save(l).Error, "line 7 created")
		s.gave(s.Save(l).Error, "line 7 updated")
		s.gave(s.Save([]*line{l, {ID: 8, Item: "pot"}}).Error, "line 7 updated", "line 8 created")
		s.gave(s.Clauses(clause.OnConflict{DoNothing: true}).Create([]line{{ID: 8, Item: "x"}, {ID: 9, Item: "cup"}}).Error, "line 9 created")
		s.gave(s.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "item"}}, UpdateAll: true}).Create(&line{Item: "cup"}).Error, "line 9 updated")
		s.gave(s.Model(&line{}).Where("id > 0").Update("order_id", nil).Error)
		s.gave(s.Delete(l).Error, "line 7 deleted")
		var gone []line
		if !s.isOn("mysql") || s.setup.kind.Name == databases.MariaDB.Name { // On MySQL itself, GORM drops the clause.
			s.gave(s.Clauses(clause.Returning{}).Where("id = 8").Delete(&gone).Error, "line 8 deleted")
		}
	})
}

func TestSlicesAndBatches(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		s.gave(s.Create([]*order{newOrder("a"), {}, newOrder("c")}).Error, "order 1 a", "order 3 c")
		var values []order
		var want []string
		for id := 4; id <= 10; id++ {
			values, want = append(values, *newOrder(strconv.Itoa(id))), append(want, fmt.Sprint("order ", id, " ", id))
		}
		s.gave(s.CreateInBatches(&values, 3).Error, want...)
		require.Equal(t, 9, s.countPayloadsWith("id", "aggregate_id"), "copies give their own ids")
		values[1].become("changed")
		s.gave(s.Save(&values).Error, "order 5 changed")
		values[0].become("gone")
		s.gave(s.Delete(values[:2]).Error, "order 4 gone")
		values[2].become("gone too")
		s.refused(s.Delete(values[1:3]).Error, "only some of its 2 order models")
		require.Equal(t, 2, s.count("orders WHERE deleted_at IS NOT NULL"))
	})
}

func TestAssociations(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		o := newOrder("placed")
		o.Lines = []line{{Item: "kettle"}, {Item: "pot"}}
		s.gave(s.Create(o).Error, "order 1 placed", "line 1 created", "line 2 created")
		s.gave(s.Save(o.become("paid")).Error, "order 1 paid")
		require.NoError(t, s.Model(o.become("grown")).Association("Lines").Append(&line{Item: "cup"}))
		s.gave(nil, "order 1 grown", s.lineEvent("cup", "created"))
		s.gave(s.Session(&gorm.Session{FullSaveAssociations: true}).Save(o).Error,
			"line 1 updated", "line 2 updated", s.lineEvent("cup", "updated"))
		s.gave(s.Create(&order{Lines: o.Lines[:1]}).Error, "line 1 updated")

		s.refused(s.Create(&order{ID: 9, Lines: []line{{Item: "failing"}}}).Error, "roll back")
		require.Zero(t, s.count("lines WHERE item = 'failing'"))
	})
}

func TestAFailedOrEmptyWriteEnqueuesNothingAndKeepsTheEvents(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		o := newOrder("placed")
		o.Status = "illegal"
		s.refused(s.Create(o).Error, "constraint")
		o.Status = "placed"
		require.NoError(t, s.Create(o).Error)
		s.gave(nil, fmt.Sprint("order ", o.ID, " placed"))
		s.gave(s.Model(o.become("paid")).Where("status = 'other'").Update("status", "paid").Error)
		s.gave(s.Delete(&line{ID: 404}).Error)
		s.gave(s.Clauses(clause.OnConflict{DoNothing: true}).Create(o).Error)
		s.gave(s.Save(o).Error, fmt.Sprint("order ", o.ID, " paid"))

		s.refused(s.Create(newOrder("")).Error, "Type")
		unencodable := &order{}
		unencodable.Record("order", "placed", func() {})
		s.refused(s.Create(unencodable).Error, "JSON")
		require.Error(t, s.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(t, tx.Create(newOrder("")).Error, outbox.ErrInvalidEvent)
			return nil // The error is ignored.
		}))
		require.Equal(t, 1, s.count("orders"))
	})
}

func TestOfThreeNestedTransactionsTheInnerTwoFail(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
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
	in(t, everyMode, func(t *testing.T, s *shop) {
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
		require.Equal(t, s.seen, s.countPayloadsWith("status", "event_type"))
		column := "missing"
		twoSteps := func(tx *gorm.DB) error {
			return errors.Join(tx.Save(o.become("sound")).Error, tx.Model(o.become("fragile")).Update(column, "fragile").Error)
		}
		s.refused(s.Transaction(twoSteps), "does not exist|unknown column|no such column")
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

		s.exec("DELETE FROM outbox_events") // As a relay does.
		s.seen = 0
		s.gave(s.Save(o).Error)
		s.gave(s.Save(o.become("in savepoints")).Error, "order 1 in savepoints")
	})
}

func TestAHooksEventHasTheGeneratedKeyAndTheLastTrysPayload(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		hooked := &ticket{Note: "illegal"}
		s.refused(s.Create(hooked).Error, "constraint")
		hooked.Note = "mended"
		if s.isOn("mysql") && s.setup.kind.Name != databases.MariaDB.Name { // MySQL does not tell GORM such a key.
			s.refused(s.Create(hooked).Error, "no primary key to use as the aggregate id")
			hooked.ID = uuid.New()
		}
		require.NoError(t, s.Create(hooked).Error)
		s.gave(nil, "ticket "+hooked.ID.String()+" saved")
		require.Equal(t, `"mended"`, s.column("payload")[0])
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
	s := openShop(t, onPostgres)
	s.refused(s.Create(&named{}).Error, "named.Events would be lost")
	s.refused(s.Create(&pointed{}).Error, "pointed.Recorder would be lost")
}
