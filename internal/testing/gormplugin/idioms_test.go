package gormplugin

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

// shelf has one association without events, and one that records.
type shelf struct {
	outbox.Recorder
	ID     uint
	Name   string
	Labels []label
	Bins   []*bin
}

type label struct{ ID, ShelfID uint }

type bin struct {
	outbox.Recorder
	ID, ShelfID uint
}

func TestAssociationsWithoutEventsOrChanges(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		require.NoError(t, s.AutoMigrate(&shelf{}, &label{}, &bin{}))
		b := &bin{}
		parent := &shelf{Bins: []*bin{b}}
		s.gave(s.Create(parent).Error)
		parent.Record("shelf", "labelled", nil)
		s.gave(s.Model(parent).Association("Labels").Append(&label{}), "shelf 1 labelled")

		b.Record("bin", "restocked", 5)
		s.gave(s.Save(parent).Error)
		b.Record("bin", "restocked", 5)
		s.gave(s.Save(b).Error, "bin 1 restocked", "bin 1 restocked")
	})
}

func TestAPayloadThatEmbedsTheModelIsSentWhole(t *testing.T) {
	type paid struct {
		*order
		Cents int
	}
	s, o := openShop(t, onPostgres), &order{}
	o.Record("order", "paid", paid{o, 99})
	s.gave(s.Create(o).Error, "order 1 paid")
	require.JSONEq(t, `{"id": 1, "status": "", "Cents": 99}`, s.column("payload")[0])
}

func TestBlankModels(t *testing.T) {
	in(t, everyDatabase, func(_ *testing.T, s *shop) {
		s.exec("INSERT INTO tickets (note) VALUES ('a')")
		s.gave(s.Model(&ticket{}).Where("note = 'a'").Update("note", "b").Error)
		s.refused(s.Model(&line{}).Create(map[string]any{"item": "kettle"}).Error, "write a struct and not a map")
	})
}

func TestTheLoserOfARaceToInsertGivesNoEvent(t *testing.T) {
	s := openShop(t, onPostgres)
	winner := s.database.Postgres.Begin()
	_, err := winner.Exec(t.Context(), "INSERT INTO lines (id, item) VALUES (80, 'winner')")
	require.NoError(t, err)
	loser := make(chan error)
	go func() {
		loser <- s.Clauses(clause.OnConflict{DoNothing: true}).Create([]line{{ID: 80, Item: "loser"}, {ID: 81, Item: "cup"}}).Error
	}()
	s.database.Postgres.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	require.NoError(t, winner.Commit(t.Context()))
	s.gave(<-loser, "line 81 created")
}

func TestAnEventThatMayHaveCommittedNeverSwallowsANewOne(t *testing.T) {
	s := openShop(t, onPostgres)
	role, url := s.database.Postgres.Role(store.DutyWriter)
	s.exec("GRANT ALL ON orders, orders_id_seq TO " + role)
	db, err := gorm.Open(postgres.Open(url))
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	defer pool.Close()
	pool.SetMaxIdleConns(0)
	box, err := ormadapter.New(db, store.Config{})
	require.NoError(t, err)
	require.NoError(t, db.Use(box))
	o := &order{}
	change := func(status string) {
		s.database.Postgres.WaitForCount(0, "pg_stat_activity WHERE usename = $1", role)
		o.Status = status
		o.Record("order", "changed", o)
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error { return tx.Save(o).Error }))
	}
	relayed := func() []string {
		return testenv.Column[string](s.database.Postgres,
			"WITH gone AS (DELETE FROM outbox_events RETURNING *) SELECT payload->>'status' FROM gone ORDER BY sequence")
	}
	change("one")
	require.Equal(t, []string{"one"}, relayed())
	change("two")
	require.Equal(t, []string{"two"}, relayed(), "new connections alone leave no doubt")
	before := testenv.Value[string](s.database.Postgres, "SELECT now()::text")
	s.exec("SELECT pg_stat_reset_shared('bgwriter')") // As a crash does.
	s.database.Postgres.WaitForCount(1, "pg_stat_bgwriter WHERE stats_reset > $1::text::timestamptz", before)
	change("three")
	require.Equal(t, []string{"two", "three"}, relayed())
}
