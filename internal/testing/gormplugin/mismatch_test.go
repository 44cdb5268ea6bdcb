package gormplugin

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
)

// These tests are of statements whose models are not the rows that they write.

// onlyRowTwo is a condition that writes row 2 and no other, since GORM joins a model's key to the last part of an Or.
func (s *shop) onlyRowTwo() *gorm.DB { return s.Unscoped().Where("id = 2").Or("id = 404") }

func TestAnOrThatMissesTheModelGivesTheEventsOfTheRowThatItWrote(t *testing.T) {
	in(t, everyMode, func(_ *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		s.gave(s.onlyRowTwo().Model(&user{ID: 1}).Update("plan", "a").Error, "user 2 updated.bob.a")
		s.gave(s.onlyRowTwo().Model(user{ID: 1}).Update("plan", "b").Error, "user 2 updated.bob.b")
		s.gave(s.onlyRowTwo().Model([]user{{ID: 1}, {ID: 3}}).Update("plan", "c").Error, "user 2 updated.bob.c")
		s.gave(s.Unscoped().Where("id = 2\nOR id = 404").Model(&user{ID: 1}).Update("plan", "d").Error, "user 2 updated.bob.d")
		s.gave(s.onlyRowTwo().Delete(&user{ID: 1}).Error, "user 2 deleted.bob.d")
	})
}

func TestAnOrThatMissesTheModelGivesNoneOfItsEvents(t *testing.T) {
	inTurn(t, everyDatabase, func(t *testing.T, s *shop) {
		log := captureWarnings(t)
		s.addUsers()
		s.gave(s.onlyRowTwo().Model(&user{ID: 2}).Update("plan", "a").Error, "user 2 updated.a")
		require.Empty(t, log.Logged())
		s.gave(s.onlyRowTwo().Model(&user{ID: 1}).Update("plan", "b").Error)
		require.Regexp(t, "EmitPerRow.*model=user", log.Logged())

		s.exec("INSERT INTO orders (status) VALUES ('new'), ('new')")
		first := (&order{ID: 1}).become("paid")
		s.refused(s.onlyRowTwo().Model(first).Update("status", "paid").Error, "another row")
		s.gave(s.Where(s.onlyRowTwo()).Model(first).Update("status", "paid").Error)
		s.gave(s.Save(first).Error, "order 1 paid")
		if !s.isOn("mysql") {
			s.refused(s.onlyRowTwo().Model(first.become("sent")).Clauses(clause.Returning{}).Update("status", "sent").Error,
				"another row")
		}
	})
}

func TestAnUpdateThatChangesTheKey(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		s.gave(s.Model(&user{ID: 1, Actor: "root"}).Where("plan = ''").Update("id", 7).Error, "user 7 updated.root")
		s.refused(s.onlyRowTwo().Model(&user{ID: 3}).Update("id", gorm.Expr("id + 10")).Error, "changes the primary key")
		require.Equal(t, 1, s.count("users WHERE id = 2"))
	})
}

// member has its schema in its table's name.
type member struct{ ID uint }

func (*member) OutboxEvents(outbox.Change) ([]outbox.Event, error) { return nil, errRollBack }

func (member) TableName() string { return "public.users" }

func TestATableThatMayBeAnEmittersIsWarnedOf(t *testing.T) {
	s := openShop(t, onPostgres)
	s.addUsers()
	s.exec("CREATE SCHEMA archive; CREATE TABLE archive.users AS TABLE users; CREATE TABLE old_users AS TABLE users")
	for _, c := range []struct {
		emitter  outbox.Emitter
		table    string
		warnings int
	}{
		{&user{}, "public.users", 1},
		{&user{}, `"public"."users" AS u`, 1},
		{&user{}, "USERS u", 1},
		{&user{}, "archive.users", 1},
		{&user{}, "old_users", 0},
		{&member{}, "users", 1},
		{&member{}, "archive.users", 0},
	} {
		log, s := captureWarnings(t), connectShop(t, onPostgres, s.database)
		s.emitPerRow(c.emitter)
		for range 2 {
			s.gave(s.Table(c.table).Where("id = 1").Updates(map[string]any{"plan": "a"}).Error)
		}
		require.Equal(t, c.warnings, strings.Count(log.Logged(), "may be this model's"), c.table)
	}
	s.emitPerRow(&user{})
	s.gave(s.Table("public.users").Model(&user{}).Where("id = 1").Update("plan", "b").Error, "user 1 updated.ann.b")
}

func TestDoNothingWithOneKeyOnDifferentModels(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		s.exec("INSERT INTO lines (id, item) VALUES (1, 'cup')")
		skipOn := func(columns ...clause.Column) *gorm.DB {
			return s.Clauses(clause.OnConflict{Columns: columns, DoNothing: true})
		}
		for _, db := range []*gorm.DB{skipOn(), skipOn(clause.Column{Name: "item"})} {
			err := db.Create([]line{{ID: 9, Item: "cup"}, {ID: 9, Item: "pot"}}).Error
			if s.isOn("mysql") { // There each model has a statement of its own.
				s.gave(err, "line 9 created")
				require.Equal(t, `"pot"`, s.column("payload")[s.seen-1])
				s.exec("DELETE FROM lines WHERE id = 9")
			} else {
				s.refused(err, "only some of its 2 line models")
			}
		}
		require.Equal(t, 1, s.count("lines"))
		s.gave(skipOn().Create([]line{{ID: 1, Item: "a"}, {ID: 1, Item: "b"}, {ID: 8, Item: "c"}}).Error, "line 8 created")
		s.gave(skipOn(clause.Column{Name: "id"}).Create([]line{{ID: 9, Item: "jug"}, {ID: 9, Item: "pot"}}).Error, "line 9 created")
		require.Equal(t, `"jug"`, s.column("payload")[s.seen-1])
	})
}

func TestEventsRecordedOnAModelWithoutItsKeyAreRefusedWithTheCure(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		s.exec("INSERT INTO orders (status) VALUES ('new')")
		o, first := newOrder("paid"), gorm.G[order](s.DB).Where("id = ?", 1)
		err := errorOf(first.Updates(t.Context(), order{Recorder: o.Recorder, Status: "paid"}))
		s.refused(err, "no primary key to use as the aggregate id; set the key on the model")
		require.ErrorIs(t, err, outbox.ErrInvalidEvent)
		s.gave(errorOf(first.Updates(t.Context(), order{Recorder: o.Recorder, ID: 1, Status: "paid"})), "order 1 paid")
	})
}

// parcel has a hook that fails after its row is written.
type parcel struct {
	outbox.Recorder
	ID uint
}

func (*parcel) AfterCreate(*gorm.DB) error { return errRollBack }

// docs/gorm.md states this limit.
func TestIgnoringAHooksErrorCommitsTheRowWithoutItsEventsOnlyOnPostgreSQL(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		p := &parcel{}
		require.NoError(t, s.AutoMigrate(p))
		p.Record("parcel", "packed", nil)
		err := s.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(t, tx.Create(p).Error, errRollBack)
			return nil
		})
		s.gave(nil)
		require.Equal(t, s.isOn("postgres"), err == nil)
		require.Equal(t, s.isOn("postgres"), s.count("parcels") == 1)
	})
}
