package gormplugin

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestPrepareStmtOnAPoolOfTwoNeedsNoThirdConnection(t *testing.T) {
	s := openShop(t, otherPostgresModes[0])
	pool, err := s.DB.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(2)
	var begun, writers sync.WaitGroup
	begun.Add(2)
	for range 2 {
		writers.Go(func() {
			assert.NoError(t, s.Transaction(func(tx *gorm.DB) error {
				begun.Done()
				begun.Wait()
				o := newOrder("placed")
				return errors.Join(tx.Create(o).Error, tx.Save(o.become("paid")).Error, tx.Save([]line{{ID: o.ID, Item: testenv.Name()}}).Error)
			}))
		})
	}
	writers.Wait()
	require.Equal(t, 6, s.count("outbox_events"))
	require.Zero(t, pool.Stats().WaitCount)
}

func TestEnqueueLeavesAHandleWithClausesAsItIs(t *testing.T) {
	s := openShop(t, onPostgres)
	s.exec("INSERT INTO notes VALUES (1), (2)")
	require.NoError(t, s.Transaction(func(tx *gorm.DB) error {
		scoped := tx.Table("notes").Where("id = ?", 2)
		require.NoError(t, s.box.Enqueue(scoped, event("scoped")))
		var ids []int
		require.NoError(t, scoped.Pluck("id", &ids).Error)
		require.Equal(t, []int{2}, ids)
		return nil
	}))
	require.Equal(t, []string{"scoped"}, s.column("event_type"))
}

func TestAWritersGrantsAreEnoughAlsoBehindPgBouncer(t *testing.T) {
	owner := openShop(t, onPostgres)
	role, url := owner.database.Postgres.Role(store.DutyWriter)
	owner.database.Exec("GRANT ALL ON orders, orders_id_seq TO " + role)
	pooled := testenv.PgBouncer(t, testenv.Postgres(t)).URL(owner.database.Postgres.Name) + "&default_query_exec_mode=simple_protocol"
	for id, url := range []string{url, pooled} {
		owner.database.Exec("DELETE FROM outbox_events")
		s, o := connectShop(t, setup{kind: databases.PostgreSQL, postgres: postgres.Config{DSN: url}}, owner.database), newOrder("placed")
		o.ID = uint(id + 1)
		s.refused(s.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(o).Error, errRollBack) }), "roll back")
		require.NoError(t, s.Transaction(func(tx *gorm.DB) error { return tx.Create(o).Error }))
		require.Equal(t, 1, owner.database.Count("outbox_events"))
		owner.database.Exec("DELETE FROM outbox_events")
		s.gave(s.Save(o).Error)
	}
}

// After a crash another transaction commits with the id of the one that was lost.
func TestAnEventLostInACrashIsSentWithTheRetry(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, servers.StartPostgres)
	database := databases.OnPostgres(server).Empty(t)
	s := connectShop(t, onPostgres, database)
	require.NoError(t, s.AutoMigrate(&order{}))
	committed, lost := newOrder("committed"), newOrder("lost")
	s.gave(s.Transaction(func(tx *gorm.DB) error { return tx.Create(committed).Error }), "order 1 committed")
	require.Error(t, s.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, tx.Create(lost).Error)
		server.Kill()
		return nil
	}))
	require.NoError(t, server.Start(t.Context()))
	database.DB = database.NewPool()
	for range 5 {
		database.Exec("UPDATE orders SET status = status")
	}
	s = connectShop(t, onPostgres, database)
	s.gave(errors.Join(s.Save(lost).Error, s.Save(committed).Error), "order 1 committed", "order 2 lost")
}
