package integration

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

// purchase records its events.
type purchase struct {
	outbox.Recorder
	ID     uint
	Status string
	Lines  []line `json:"-"`
}

func (p *purchase) become(status string) *purchase {
	p.Status = status
	p.Record("purchase", status, p)
	return p
}

// line derives its events from each write.
type line struct {
	ID         uint
	PurchaseID *uint
	Item       string `gorm:"unique"`
}

func (l *line) OutboxEvents(change outbox.Change) ([]outbox.Event, error) {
	event, err := outbox.NewEvent("line", "", string(change), l.Item)
	return []outbox.Event{event}, err
}

func TestWithDBResolverEverythingGoesToTheSource(t *testing.T) {
	for _, config := range []gorm.Config{{}, {PrepareStmt: true}, {SkipDefaultTransaction: true}} {
		source, replica := testenv.NewDatabase(t), testenv.EmptyDatabase(t, testenv.Postgres(t))
		db, _ := openGORM(t, postgres.Open(source.URL), config)
		box, err := ormadapter.New(db, store.Config{})
		require.NoError(t, err)
		require.NoError(t, errors.Join(db.Use(box), db.AutoMigrate(&purchase{}, &line{})))
		require.NoError(t, db.Use(dbresolver.Register(dbresolver.Config{
			Sources: []gorm.Dialector{postgres.Open(source.URL)}, Replicas: []gorm.Dialector{postgres.Open(replica.URL)},
		}).SetMaxIdleConns(0)))
		require.ErrorContains(t, db.First(&purchase{}).Error, "does not exist", "reads go to the replica, which has no tables")
		all := []string{}
		requireNewEvents := func(want ...string) {
			t.Helper()
			all = append(all, want...)
			require.Equal(t, all, testenv.Column[string](source, "SELECT concat_ws(' ', aggregate_type, aggregate_id, event_type) FROM outbox_events ORDER BY sequence"))
		}

		p := &purchase{Lines: []line{{Item: "kettle"}}}
		require.NoError(t, db.Create(p.become("placed")).Error)
		requireNewEvents("purchase 1 placed", "line 1 created")
		require.NoError(t, db.Save(p.Lines).Error)
		requireNewEvents("line 1 updated")
		require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Save(p.become("paid")).Error, errRollBack) }), errRollBack)
		requireNewEvents()
		require.NoError(t, db.Save(p).Error)
		requireNewEvents("purchase 1 paid")
		require.ErrorContains(t, db.Create(new(purchase).become("")).Error, "Type")
		requireNewEvents()
		require.Equal(t, 1, source.Count("purchases"))
	}
}
