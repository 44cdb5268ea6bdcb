package gormplugin

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// These tests are of what MySQL does differently: how it counts rows, hands out ids and ends transactions.

// withOddIDs also has the setups in which generated ids are three apart.
var withOddIDs = append([]setup{{kind: databases.OddMySQL}, {kind: databases.OddMariaDB}}, onMySQLs...)

func TestAWriteThatChangesNothingGivesItsEventsOnce(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		o, l := newOrder("same"), &line{Item: "cup"}
		s.gave(errors.Join(s.Create(o).Error, s.Create(l).Error), "order 1 same", "line 1 created")
		s.gave(s.Save(o.become("same")).Error, "order 1 same")
		s.gave(s.Model(o.become("same")).Update("status", "same").Error, "order 1 same")
		s.gave(s.Model(o.become("same")).Where("status = 'other'").Update("status", "same").Error)
		s.gave(s.Save([]*order{o}).Error, "order 1 same")
		s.gave(s.Save(l).Error, "line 1 updated")
		s.gave(s.Model([]*line{l}).Update("item", "cup").Error, "line 1 updated")

		blank := &order{}
		blank.RecordFunc(func() (outbox.Event, error) { return outbox.NewEvent("order", "all", "touched", 1) })
		s.gave(s.Model(blank).Where("status = 'same'").Update("status", "same").Error, "order all touched")

		s.addUsers()
		s.emitPerRow(&user{})
		s.exec("UPDATE users SET plan = 'x' WHERE id = 2")
		s.gave(errorOf(gorm.G[user](s.DB).Where("id < 3").Update(t.Context(), "plan", "x")),
			"user 1 updated.ann.x", "user 2 updated.bob.x")
	})
}

func TestTheCountOfChangedRowsIsLeftAsMySQLGivesIt(t *testing.T) {
	in(t, onMySQLs[:2], func(t *testing.T, s *shop) {
		o := newOrder("same")
		require.NoError(t, s.Create(o).Error)
		require.Zero(t, s.Model(o.become("same")).Update("status", "same").RowsAffected)
		require.EqualValues(t, 1, s.Model(o.become("other")).Update("status", "other").RowsAffected)
	})
}

func TestAnEventNamesItsOwnRowWhereGORMWouldGuessAnother(t *testing.T) {
	in(t, withOddIDs, func(t *testing.T, s *shop) {
		update, skip := clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"item"})}, clause.OnConflict{DoNothing: true}
		for _, c := range []struct {
			clause clause.Expression
			lines  []line
			// changes has what becomes of each line, or "" if it is skipped.
			changes []string
		}{
			{clause.Insert{}, []line{{Item: "a"}, {Item: "b"}, {Item: "c"}}, []string{"created", "created", "created"}},
			{clause.Insert{}, []line{{Item: "d"}, {ID: 500, Item: "e"}, {Item: "f"}}, []string{"created", "created", "created"}},
			{update, []line{{Item: "g"}, {Item: "a"}, {Item: "h"}}, []string{"created", "updated", "created"}},
			{update, []line{{ID: 900, Item: "b"}}, []string{"updated"}},
			{update, []line{{Item: "i"}, {Item: "i"}}, []string{"created", "updated"}},
			{skip, []line{{Item: "a"}, {Item: "j"}, {ID: 500, Item: "unused"}, {Item: "k"}}, []string{"", "created", "", "created"}},
			{clause.Insert{Modifier: "IGNORE"}, []line{{Item: "a"}, {Item: "l"}}, []string{"", "created"}},
		} {
			items := make([]string, len(c.lines))
			for i, l := range c.lines {
				items[i] = l.Item
			}
			require.NoError(t, s.Clauses(c.clause).Create(&c.lines).Error)
			var want []string
			for i, change := range c.changes {
				if change != "" {
					want = append(want, s.lineEvent(items[i], change))
					require.Equal(t, want[len(want)-1], fmt.Sprint("line ", c.lines[i].ID, " ", change), "the model has its row's id")
				}
			}
			s.gave(nil, want...)
		}
	})
}

func TestAnUpsertOnAnotherUniqueKeyNamesTheRowThatItMet(t *testing.T) {
	in(t, slices.Concat(withOddIDs, onSQLites), func(t *testing.T, s *shop) {
		s.exec("CREATE TABLE accounts (id varchar(20) PRIMARY KEY, email varchar(20) UNIQUE, closed bool)")
		byEmail := clause.OnConflict{DoUpdates: setEmail}
		s.gave(s.Clauses(byEmail).Create(&account{ID: "first", Email: "a@"}).Error, "account first created")
		second := &account{ID: "second", Email: "a@"}
		s.gave(s.Clauses(byEmail).Create(second).Error, "account first updated")
		require.Equal(t, "first", second.ID)
		s.gave(s.Clauses(byEmail).Create(&account{ID: "third", Email: "b@"}).Error, "account third created")
	})
}

func TestABulkWriteKeepsItsLimitAndRefusesWhatItCannotFollow(t *testing.T) {
	in(t, onMySQLs, func(t *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		s.gave(s.Model(&user{}).Where("name <> ?", "").Order("id DESC").Limit(1).Update("plan", "last").Error, "user 3 updated.cy.last")
		s.refused(s.Model(&user{}).Where("id > 1").Update("id", gorm.Expr("id + 10")).Error, "changes the primary key")
		require.Equal(t, 3, s.count("users WHERE id <= 3"))
		s.gave(s.Session(&gorm.Session{AllowGlobalUpdate: true}).Unscoped().Delete(&user{}).Error,
			"user 1 deleted.ann", "user 2 deleted.bob", "user 3 deleted.cy.last")

		s.exec(`INSERT INTO users (name, plan) WITH RECURSIVE d (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM d WHERE n < 245)
			SELECT 'many', '' FROM d a, d b`)
		s.refused(s.Model(&user{}).Where("name = 'many'").Update("plan", "x").Error, "may have 60000 rows of user; split it")
	})
}

// Under READ COMMITTED, nothing keeps a row from appearing between the plugin's read and the statement.
func TestARowThatAppearsDuringABulkWriteIsNotWrittenWithoutItsEvent(t *testing.T) {
	in(t, onMySQLs, func(t *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		appear := sync.OnceFunc(func() { s.exec("INSERT INTO users (id, name, plan) VALUES (9, 'late', '')") })
		require.NoError(t, s.Callback().Query().Register("test:appear", func(*gorm.DB) { appear() }))
		s.gave(s.Transaction(func(tx *gorm.DB) error {
			return tx.Model(&user{}).Where("id > 2").Update("plan", "x").Error
		}, &sql.TxOptions{Isolation: sql.LevelReadCommitted}), "user 3 updated.cy.x")
		require.Equal(t, 1, s.count("users WHERE name = 'late' AND plan = ''"))
	})
}

// Under REPEATABLE READ a subquery sees the snapshot when the plugin locks the rows, and the present when the statement runs.
func TestARowThatStopsMatchingAfterItWasLockedGivesNoEvent(t *testing.T) {
	const hasNoLines = "NOT EXISTS (SELECT 1 FROM `lines` WHERE `lines`.id = users.id)"
	in(t, onMySQLs, func(t *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		whileAnnGainsALine := func(write func(tx *gorm.DB) *gorm.DB) error {
			s.exec("DELETE FROM lines")
			return s.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, tx.Exec("SELECT count(*) FROM `lines`").Error)
				s.exec("INSERT INTO lines (id, item) VALUES (1, 'late')")
				return write(tx.Where(hasNoLines)).Error
			})
		}
		s.gave(whileAnnGainsALine(func(tx *gorm.DB) *gorm.DB { return tx.Model(&user{ID: 1}).Update("plan", "x") }))
		s.gave(whileAnnGainsALine(func(tx *gorm.DB) *gorm.DB { return tx.Delete(&user{ID: 1}) }))
		s.refused(whileAnnGainsALine(func(tx *gorm.DB) *gorm.DB { return tx.Model(&user{}).Update("plan", "x") }), "run it again")
		s.refused(whileAnnGainsALine(func(tx *gorm.DB) *gorm.DB { return tx.Unscoped().Delete(&user{}) }), "run it again")
		require.Equal(t, 3, s.count("users WHERE plan = '' AND deleted_at IS NULL"))
	})
}

func TestAnEventHasItsRowsSpellingOfTheKey(t *testing.T) {
	in(t, onMySQLs, func(_ *testing.T, s *shop) {
		s.exec("CREATE TABLE accounts (id varchar(20) PRIMARY KEY, email varchar(20), closed bool)")
		s.exec("INSERT INTO accounts (id) VALUES ('ann'), ('bob')")
		s.gave(s.Model(&account{ID: "ANN"}).Update("closed", true).Error, "account ann updated")
		s.refused(s.Model([]*account{{ID: "ANN"}, {ID: "BOB"}}).Update("closed", true).Error, "load the models")
		s.gave(s.Delete([]*account{{ID: "ann"}, {ID: "Bob"}}).Error, "account ann deleted", "account bob deleted")
	})
}

func TestARowFromAMapIsNotMistakenForTheLastOneThatHadAGeneratedID(t *testing.T) {
	in(t, onMySQLs, func(_ *testing.T, s *shop) {
		s.addUsers()
		s.emitPerRow(&user{})
		s.exec("ALTER TABLE users MODIFY id bigint unsigned NOT NULL DEFAULT 77")
		s.refused(s.Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Exec("DO LAST_INSERT_ID(1)").Error, tx.Model(&user{}).Create(map[string]any{"name": "dee", "plan": ""}).Error)
		}), "write a struct")
	})
}

func TestUpsertsShareTheirPreparedStatements(t *testing.T) {
	in(t, onMySQLs[:2], func(t *testing.T, s *shop) {
		prepared := s.Session(&gorm.Session{PrepareStmt: true})
		lines := make([]line, 50)
		for i := range lines {
			lines[i].Item = fmt.Sprint(i)
		}
		require.NoError(t, prepared.Save(lines).Error)
		require.Less(t, len(prepared.Statement.ConnPool.(*gorm.PreparedStmtDB).Stmts.Keys()), 10)
	})
}

func TestASplitInsertThatFailsHalfwayCannotCommit(t *testing.T) {
	in(t, onMySQLs, func(t *testing.T, s *shop) {
		s.refused(s.Transaction(func(tx *gorm.DB) error {
			require.Error(t, tx.Save([]*order{newOrder("fine"), newOrder("illegal")}).Error)
			return nil // The error is ignored.
		}), "rolled back")
		require.Zero(t, s.count("orders"))
	})
}

func TestTheCauseOfARefusalSurvivesTheRollback(t *testing.T) {
	in(t, everyDatabase, func(t *testing.T, s *shop) {
		event := testenv.Event("order", "1", "placed")
		event.ID = uuid.New()
		s.database.Commit(event)
		o := &order{}
		o.RecordFunc(func() (outbox.Event, error) { return event, nil })
		require.ErrorIs(t, s.Create(o).Error, outbox.ErrDuplicateID)
		require.ErrorIs(t, s.Create(newOrder("")).Error, outbox.ErrInvalidEvent)
		require.Zero(t, s.count("orders"))
	})
}

// On PostgreSQL, a deadlock in a nested transaction leaves the outer one usable, so code may well go on after it.
func TestAWriteAfterAnIgnoredDeadlockCommitsNeitherRowNorEvent(t *testing.T) {
	in(t, onMySQLs, func(t *testing.T, s *shop) {
		deadlock := s.database.NewDeadlock()
		err := s.Transaction(func(tx *gorm.DB) error {
			deadlock(func(statement string) error { return tx.Exec(statement).Error })
			require.ErrorIs(t, tx.Create(newOrder("placed")).Error, outbox.ErrNotTransaction)
			return nil
		})
		s.refused(err, "rolled back")
		require.Zero(t, s.count("orders"))
	})
}

// Each of these would deadlock if the plugin made a locking read of a row that does not exist.
func TestWritersOfDifferentRowsNeitherWaitNorDeadlock(t *testing.T) {
	in(t, onMySQLs, func(t *testing.T, s *shop) {
		write := func(tx *gorm.DB, o *order) error {
			return errors.Join(tx.Create(o).Error, tx.Save([]line{{ID: o.ID, Item: fmt.Sprint(o.ID)}}).Error)
		}
		var open []*gorm.DB
		for id := range uint(3) {
			o, other := (&order{ID: id + 1}).become("placed"), connectShop(t, s.setup, s.database)
			require.ErrorIs(t, other.Transaction(func(tx *gorm.DB) error { return errors.Join(write(tx, o), errRollBack) }), errRollBack)
			tx := other.Begin()
			require.NoError(t, write(tx, o))
			open = append(open, tx)
		}
		for _, tx := range open {
			require.NoError(t, tx.Commit().Error)
		}
		require.Equal(t, 6, s.count("outbox_events"))
	})
}
