package gormplugin

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/utils/tests"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

func event(label string) outbox.Event { return testenv.Event("t", "k", label) }

type note struct {
	ID          uint
	afterCreate func(*gorm.DB) error
}

func (n *note) AfterCreate(tx *gorm.DB) error { return n.afterCreate(tx) }

func TestEventsShareTheTransactionsFate(t *testing.T) {
	in(t, everyMode, func(t *testing.T, s *shop) {
		s.setup.config.SkipDefaultTransaction = false
		db, box := connect(t, s.setup, s.database)
		failing := func(tx *gorm.DB) error {
			require.NoError(t, box.Enqueue(tx, event("rolled back")))
			return errRollBack
		}
		require.ErrorIs(t, db.Transaction(failing), errRollBack)
		require.ErrorIs(t, db.Create(&note{afterCreate: failing}).Error, errRollBack)
		require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
			require.ErrorIs(t, tx.Transaction(failing), errRollBack)
			require.ErrorIs(t, box.Enqueue(tx, event("")), outbox.ErrInvalidEvent)
			require.NoError(t, box.Enqueue(tx.Session(&gorm.Session{DryRun: true}), event("dry run")))
			return box.Enqueue(tx.Table("notes").Where("id = ?", 1), event("first?"), event("@second"))
		}))
		require.NoError(t, db.Create(&note{afterCreate: func(tx *gorm.DB) error { return box.Enqueue(tx, event("hook")) }}).Error)
		require.Equal(t, []string{"first?", "@second", "hook"}, s.column("event_type"))

		ended := db.Begin()
		require.NoError(t, ended.Commit().Error)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		for _, handle := range []*gorm.DB{nil, db, db.WithContext(t.Context()), ended, db.WithContext(cancelled).Begin()} {
			require.ErrorIs(t, box.Enqueue(handle, event("refused")), outbox.ErrNotTransaction)
		}
		hooked := &note{afterCreate: func(tx *gorm.DB) error { return box.Enqueue(tx, event("refused")) }}
		require.ErrorIs(t, db.Session(&gorm.Session{SkipDefaultTransaction: true}).Create(hooked).Error, outbox.ErrNotTransaction)
		require.Equal(t, 3, s.count("outbox_events"))
	})
}

func TestAnotherDialectIsRefusedByName(t *testing.T) {
	db, err := gorm.Open(tests.DummyDialector{})
	require.NoError(t, err)
	_, err = ormadapter.New(db, store.Config{})
	require.ErrorContains(t, err, `dialect is "dummy"`)
}
