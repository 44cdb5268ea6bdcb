package gormplugin

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// user puts its name in its events' type, which shows what model the plugin asked.
type user struct {
	ID        uint
	Name      string
	Plan      string
	TeamID    *uint
	Actor     string `gorm:"-"`
	DeletedAt gorm.DeletedAt
}

func (u *user) OutboxEvents(change outbox.Change) ([]outbox.Event, error) {
	if u.Plan == "failing" {
		return nil, errRollBack
	}
	words := strings.Fields(string(change) + " " + u.Name + " " + u.Plan + " " + u.Actor)
	event, err := outbox.NewEvent("user", "", strings.Join(words, "."), u)
	return []outbox.Event{event}, err
}

type team struct {
	ID    uint
	Users []user
}

// seat has a composite key, of which zero is a valid part.
type seat struct {
	Hall   int `gorm:"primaryKey;autoIncrement:false"`
	Number int `gorm:"primaryKey;autoIncrement:false"`
	Taken  bool
}

func (*seat) OutboxEvents(change outbox.Change) ([]outbox.Event, error) {
	event, err := outbox.NewEvent("seat", "", string(change), "")
	return []outbox.Event{event}, err
}

// addUsers makes ann, bob and cy, with ids 1 to 3, in team 1.
func (s *shop) addUsers() {
	s.t.Helper()
	require.NoError(s.t, s.AutoMigrate(&team{}, &user{}))
	s.exec("INSERT INTO teams VALUES (1)")
	s.exec("INSERT INTO users (name, plan, team_id) VALUES ('ann', '', 1), ('bob', '', 1), ('cy', '', 1)")
}

func (s *shop) emitPerRow(models ...outbox.Emitter) {
	s.t.Helper()
	require.NoError(s.t, s.box.EmitPerRow(models...))
}

func errorOf(_ int, err error) error { return err }

// captureWarnings replaces the default logger, so its test cannot be parallel.
func captureWarnings(t *testing.T) *testenv.Log {
	log, original := &testenv.Log{}, slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(original) })
	return log
}

func TestReturningGivesAnEventForEachRow(t *testing.T) {
	in(t, withReturning, func(t *testing.T, s *shop) {
		s.addUsers()
		all, names := clause.Returning{}, clause.Returning{Columns: []clause.Column{{Name: "name"}}}
		var first user
		s.gave(s.Model(&first).Clauses(all).Where("id > 0").Update("plan", "a").Error,
			"user 1 updated.ann.a", "user 2 updated.bob.a", "user 3 updated.cy.a")
		require.Equal(t, "ann", first.Name, "the caller gets what GORM gives")
		var some []user
		s.gave(s.Model(&some).Clauses(names).Where("id > 1").Update("plan", "b").Error,
			"user 2 updated.bob.b", "user 3 updated.cy.b")
		require.Equal(t, []user{{Name: "bob"}, {Name: "cy"}}, some, "and no more columns than were asked for")
		s.gave(s.Model(&user{Actor: "root"}).Clauses(all).Where("id = 1").Update("plan", "c").Error, "user 1 updated.ann.c.root")
		ids := clause.Returning{Columns: []clause.Column{{Name: "id"}}}
		s.gave(s.Model(&user{}).Clauses(ids).Where("id = 1").Update("plan", "d").Error, "user 1 updated.ann.d")
		s.gave(errorOf(gorm.G[user](s.DB, all).Where("id = 3").Update(t.Context(), "plan", "e")), "user 3 updated.cy.e")
		s.gave(s.Clauses(all).Where("id > 1").Delete(&user{}).Error, "user 2 deleted.bob.b", "user 3 deleted.cy.e")
		s.gave(s.Model(&user{}).Clauses(all).Where("id > 1").Update("plan", "f").Error)
	})
}

func TestEventsRecordedOnOneModelAreRefusedForSeveralRows(t *testing.T) {
	in(t, withReturning, func(t *testing.T, s *shop) {
		s.exec("INSERT INTO tickets (note) VALUES ('a'), ('a'), ('a')")
		s.refused(s.Model(&ticket{}).Clauses(clause.Returning{}).Where("note = 'a'").Update("note", "b").Error,
			"does not name the 3 rows")
		require.Equal(t, 3, s.count("tickets WHERE note = 'a'"))
		s.exec("INSERT INTO orders (status) VALUES ('a'), ('a'), ('b')")
		s.refused(s.Model(newOrder("c")).Clauses(clause.Returning{}).Where("status = 'a'").Update("status", "c").Error,
			"does not name the 2 rows")
		s.gave(s.Model(newOrder("c")).Clauses(clause.Returning{}).Where("status = 'b'").Update("status", "c").Error, "order 3 c")
	})
}

func TestReturningKeepsWhatASliceHasRecorded(t *testing.T) {
	in(t, withReturning, func(t *testing.T, s *shop) {
		orders := []order{*newOrder("a"), *newOrder("b")}
		s.gave(s.Clauses(clause.Returning{}).Create(&orders).Error, "order 1 a", "order 2 b")
		require.Equal(t, 2, s.countPayloadsWith("id", "aggregate_id"))
		orders[1].become("c")
		s.gave(s.Model(&orders).Clauses(clause.Returning{}).Update("status", "c").Error, "order 2 c")
		mixed := []*order{(&order{ID: 1}).become("skipped"), newOrder("d")}
		s.gave(s.Clauses(clause.Returning{}, clause.OnConflict{DoNothing: true}).Create(&mixed).Error, "order 3 d")
	})
}

// bulkWrites each write rows of addUsers without a model for each, and list the events of those rows.
var bulkWrites = map[string]struct {
	write func(t *testing.T, db *gorm.DB) error
	want  []string
}{
	"G.Update": {func(t *testing.T, db *gorm.DB) error {
		count, err := gorm.G[user](db).Where("id < 3").Update(t.Context(), "plan", "x")
		require.Equal(t, 2, count)
		return err
	}, []string{"user 1 updated.ann.x", "user 2 updated.bob.x"}},
	"G.Updates": {func(t *testing.T, db *gorm.DB) error {
		return errorOf(gorm.G[user](db).Where("id = 2").Updates(t.Context(), user{Plan: "x"}))
	}, []string{"user 2 updated.bob.x"}},
	"G.Set.Update": {func(t *testing.T, db *gorm.DB) error {
		result := gorm.WithResult()
		upper := clause.Assignment{Column: clause.Column{Name: "plan"}, Value: gorm.Expr("upper(name)")}
		_, err := gorm.G[user](db, result).Where("id = 2").Set(upper).Update(t.Context())
		count, _ := result.Result.RowsAffected()
		require.Equal(t, []int64{1, 1}, []int64{count, result.RowsAffected})
		return err
	}, []string{"user 2 updated.bob.BOB"}},
	"G.Set of an association": {func(t *testing.T, db *gorm.DB) error {
		onlyCy := []clause.Expression{gorm.Expr("name = 'cy'")}
		unlink := clause.Association{Association: "Users", Type: clause.OpUnlink, Conditions: onlyCy}
		return errorOf(gorm.G[team](db).Where("id = 1").Set(unlink).Update(t.Context()))
	}, []string{"user 3 updated.cy"}},
	"G.Delete": {func(t *testing.T, db *gorm.DB) error {
		return errorOf(gorm.G[user](db).Where("id > 1").Delete(t.Context()))
	}, []string{"user 2 deleted.bob", "user 3 deleted.cy"}},
	"G of a pointer": {func(t *testing.T, db *gorm.DB) error {
		return errorOf(gorm.G[*user](db).Where("id = 1").Update(t.Context(), "plan", "x"))
	}, []string{"user 1 updated.ann.x"}},
	"UpdateColumns": {func(_ *testing.T, db *gorm.DB) error {
		return db.Model(&user{}).Where("id = 1").UpdateColumns(user{Plan: "x"}).Error
	}, []string{"user 1 updated.ann.x"}},
	"UPDATE FROM": {func(_ *testing.T, db *gorm.DB) error {
		teams := clause.From{Tables: []clause.Table{{Name: "teams"}}}
		return db.Model(&user{}).Clauses(teams).Where("teams.id = team_id AND name = 'cy'").Update("plan", "x").Error
	}, []string{"user 3 updated.cy.x"}},
	"Delete by ids, for good": {func(_ *testing.T, db *gorm.DB) error {
		return db.Unscoped().Delete(&user{}, []int{1, 3}).Error
	}, []string{"user 1 deleted.ann", "user 3 deleted.cy"}},
	"Create from maps": {func(_ *testing.T, db *gorm.DB) error {
		return db.Model(&user{}).Create(&[]map[string]any{{"name": "di"}, {"Name": "ed"}}).Error
	}, []string{"user 4 created.di", "user 5 created.ed"}},
	"an upsert from maps": {func(_ *testing.T, db *gorm.DB) error {
		maps := []map[string]any{{"id": 9, "plan": "x"}, {"id": 1, "plan": "x"}}
		return db.Model(&user{}).Clauses(clause.OnConflict{UpdateAll: true}).Create(&maps).Error
	}, []string{"user 9 created.x", "user 1 updated.ann.x"}},
	"Table and a map": {func(_ *testing.T, db *gorm.DB) error {
		return db.Table("users").Create(map[string]any{"name": "di"}).Error
	}, []string{"user 4 created.di"}},
	"Table and another struct": {func(_ *testing.T, db *gorm.DB) error {
		type signUp struct{ Name string }
		return db.Table("users").Create(&signUp{Name: "di"}).Error
	}, []string{"user 4 created.di"}},
	"Table with an alias": {func(_ *testing.T, db *gorm.DB) error {
		return db.Table("users AS u").Where("u.id = 2").Update("plan", "x").Error
	}, []string{"user 2 updated.bob.x"}},
	"Association.Delete": {func(_ *testing.T, db *gorm.DB) error {
		return db.Model(&team{ID: 1}).Association("Users").Delete(&user{ID: 2})
	}, []string{"user 2 updated.bob"}},
	"Association.Replace": {func(_ *testing.T, db *gorm.DB) error {
		return db.Model(&team{ID: 1}).Association("Users").Unscoped().Replace(&user{ID: 1}, &user{ID: 2})
	}, []string{"user 3 deleted.cy"}},
	"children of a deleted parent": {func(_ *testing.T, db *gorm.DB) error {
		return db.Unscoped().Select(clause.Associations).Delete(&team{ID: 1}).Error
	}, []string{"user 1 deleted.ann", "user 2 deleted.bob", "user 3 deleted.cy"}},
}

// cannotWrite names, for each dialect, the bulk writes that it or GORM's support for it lacks, or that the plugin refuses there.
var cannotWrite = map[string][]string{"mysql": {"UPDATE FROM"}, "sqlite": {"an upsert from maps"}}

func TestABulkWriteGivesAnEventPerRowOrOneWarning(t *testing.T) {
	inTurn(t, everyDatabase, func(t *testing.T, first *shop) {
		first.setup.config.SkipDefaultTransaction = true
		for name, bulk := range bulkWrites {
			if slices.Contains(cannotWrite[first.Name()], name) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				log, s := captureWarnings(t), connectShop(t, first.setup, first.database)
				write := func() error {
					s.exec("DROP TABLE IF EXISTS users", "DROP TABLE IF EXISTS teams", "DELETE FROM outbox_events")
					s.addUsers()
					return bulk.write(t, s.DB)
				}
				// The plugin must have seen the model, to know a write that names only its table.
				require.ErrorIs(t, s.Delete(&user{}).Error, gorm.ErrMissingWhereClause)
				s.gave(errors.Join(write(), write()))
				require.Equal(t, 1, strings.Count(log.Logged(), "\n"), log.Logged())
				require.Regexp(t, `WARN.*EmitPerRow.* model=user table=users`, log.Logged())

				log, s = captureWarnings(t), connectShop(t, first.setup, first.database)
				s.emitPerRow(&user{})
				s.gave(write(), bulk.want...)
				require.Empty(t, log.Logged())
			})
		}
	})
}

func TestOnlyAWriteThatLeavesOutEventsIsWarnedOf(t *testing.T) {
	inTurn(t, everyDatabase, func(t *testing.T, s *shop) {
		log := captureWarnings(t)
		s.addUsers()
		s.gave(s.Create(&order{}).Error)
		s.gave(s.Model(&order{}).Where("id = 1").Update("status", "a").Error)
		s.gave(s.Model(&user{}).Where("id = 404").Update("plan", "a").Error)
		s.gave(s.Session(&gorm.Session{DryRun: true}).Where("id = 1").Delete(&user{}).Error)
		s.gave(s.Model(&user{ID: 1}).Where("plan = ''").Update("plan", "a").Error, "user 1 updated.a")
		require.Empty(t, log.Logged())

		s.gave(s.Unscoped().Where("id = 2").Or("plan = 'a'").Model(&user{ID: 1}).Update("plan", "b").Error, "user 1 updated.b")
		require.Contains(t, log.Logged(), "model=user", "the Or reached a second row")
		s.exec("INSERT INTO tickets (note) VALUES ('a')")
		s.gave(s.Model(&ticket{}).Where("note = 'a'").Update("note", "b").Error)
		require.Regexp(t, "a hook recorded.*model=ticket", log.Logged())

		unwrapped := callbacks.Create(&callbacks.Config{CreateClauses: s.Callback().Create().Clauses})
		require.NoError(t, s.Callback().Create().Replace("gorm:create", unwrapped))
		s.gave(s.Save([]user{{ID: 7}}).Error, "user 7 created")
		require.Regexp(t, "another plugin has replaced.*model=user", log.Logged())
	})
}

func TestEmitPerRowKeepsTheOtherPromises(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{}, &line{})
		users := gorm.G[user](s.DB)
		s.refused(errorOf(users.Where("id > 0").Update(t.Context(), "plan", "failing")), "roll back")
		s.refused(s.Table("users").Where("id > 0").Update("plan", "failing").Error, "roll back")
		require.Zero(t, s.count("users WHERE plan = 'failing'"))
		s.refused(errorOf(users.Where("id > 0").Update(t.Context(), "id", 1)), "duplicate|unique")
		require.ErrorIs(t, errorOf(users.Delete(t.Context())), gorm.ErrMissingWhereClause)
		s.gave(s.Session(&gorm.Session{DryRun: true}).Table("users").Where("id > 0").Update("plan", "dry").Error)
		s.gave(s.Model(&user{ID: 1, Actor: "root"}).Where("plan = ''").Update("plan", "a").Error, "user 1 updated.a.root")
		s.gave(s.Model(&user{ID: 1, Actor: "root"}).Where("plan = 'stale'").Update("plan", "a").Error)
		s.gave(s.Unscoped().Where("name = 'bob'").Or("plan = 'a'").Model(&user{ID: 1, Actor: "root"}).Update("plan", "b").Error,
			"user 1 updated.b.root", "user 2 updated.bob.b")

		values := map[string]any{"item": "kettle"}
		s.gave(s.Model(&line{}).Create(values).Error, "line 1 created")
		require.EqualValues(t, 1, values["id"], "the caller gets what GORM gives")
		s.gave(gorm.G[line](s.DB).Set(clause.Assignments(map[string]any{"item": "pot"})).Create(t.Context()), "line 2 created")
	})
}

func TestARowThatCannotBeReadBackCannotCommit(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		s.emitPerRow(&seat{})
		s.exec("CREATE TABLE seats (hall text, number int, taken bool)", "INSERT INTO seats VALUES ('east', 1, false)")
		err := s.Transaction(func(tx *gorm.DB) error {
			require.ErrorContains(t, tx.Table("seats").Where("number = 1").Update("taken", true).Error, "read back the rows of seat")
			return nil // The error is ignored.
		})
		require.Equal(t, s.isOn("mysql"), err == nil, "on MySQL the rows are read before they are written")
		require.Zero(t, s.count("seats WHERE taken"))
		require.ErrorContains(t, s.box.EmitPerRow(nil), "needs a GORM model")
	})
}

func TestAModelWithPartOfAKeyStandsForEveryRowThatHasThatPart(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		require.NoError(t, s.AutoMigrate(&seat{}))
		s.exec("INSERT INTO seats (hall, number) VALUES (1, 1), (1, 2), (2, 0)")
		s.gave(s.Model(&seat{Hall: 1}).Update("taken", true).Error, "seat 1:1 updated", "seat 1:2 updated")
		s.gave(s.Save(&seat{Hall: 3}).Error, "seat 3:0 created")
		s.gave(s.Delete(&seat{Hall: 2}).Error, "seat 2:0 deleted")
	})
}

func TestAModelPassedByValueShowsTheNewValues(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		s.addUsers()
		s.gave(s.Model(user{ID: 1, Name: "ann", Plan: "old", Actor: "root"}).Update("plan", "new").Error,
			"user 1 updated.ann.new.root")
		s.gave(errorOf(gorm.G[user](s.DB).Updates(t.Context(), user{ID: 2, Plan: "new"})), "user 2 updated.bob.new")
		s.gave(gorm.G[user](s.DB).Create(t.Context(), &user{Name: "di"}), "user 4 created.di")
		s.gave(gorm.G[user](s.DB).CreateInBatches(t.Context(), &[]user{{Name: "ed"}, {Name: "flo"}}, 1),
			"user 5 created.ed", "user 6 created.flo")
		s.gave(s.Where(user{Name: "ann"}).Assign(user{Plan: "found"}).FirstOrCreate(&user{}).Error, "user 1 updated.ann.found")
		s.gave(s.Session(&gorm.Session{SkipHooks: true}).Unscoped().Delete(user{ID: 3}).Error, "user 3 deleted")
	})
}

func TestDoNothingOnATableWithoutAModel(t *testing.T) {
	in(t, everyDatabase, func(_ *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		skip := clause.OnConflict{Columns: []clause.Column{{Name: "id"}}, DoNothing: true}
		rows := []map[string]any{{"id": 1, "name": "skipped"}, {"id": 9, "name": "di"}}
		s.gave(s.Table("users").Clauses(skip).Create(&rows).Error, "user 9 created.di")
	})
}
