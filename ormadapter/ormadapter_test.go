package ormadapter_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/utils/tests"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }

var errRollBack = errors.New("roll back")

func open(t testing.TB, dialect postgres.Config, config gorm.Config) (*testenv.Database, *gorm.DB, *ormadapter.Outbox) {
	t.Helper()
	database := testenv.EmptyDatabase(t, testenv.Postgres(t))
	dialect.DSN, config.Logger = database.URL, logger.Discard
	db, err := gorm.Open(postgres.New(dialect), &config)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1) // A second connection would be a write outside the transaction.
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	box, err := ormadapter.New(db, store.Config{})
	require.NoError(t, err)
	require.NoError(t, box.Store().Migrate(t.Context()))
	require.NoError(t, db.AutoMigrate(&note{}))
	return database, db, box
}

func event(label string) outbox.Event { return testenv.Event("t", "k", label) }

func enqueued(database *testenv.Database) []string {
	return testenv.Column[string](database, "SELECT event_type FROM outbox_events ORDER BY sequence")
}

type note struct {
	ID          uint
	afterCreate func(*gorm.DB) error
}

func (n *note) AfterCreate(tx *gorm.DB) error { return n.afterCreate(tx) }

func TestEventsShareTheTransactionsFate(t *testing.T) {
	for name, c := range map[string]struct {
		dialect postgres.Config
		config  gorm.Config
	}{
		"default":         {},
		"PrepareStmt":     {config: gorm.Config{PrepareStmt: true}},
		"simple protocol": {dialect: postgres.Config{PreferSimpleProtocol: true}},
	} {
		t.Run(name, func(t *testing.T) {
			database, db, box := open(t, c.dialect, c.config)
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
			require.Equal(t, []string{"first?", "@second", "hook"}, enqueued(database))

			ended := db.Begin()
			require.NoError(t, ended.Commit().Error)
			cancelled, cancel := context.WithCancel(t.Context())
			cancel()
			for _, handle := range []*gorm.DB{nil, db, db.WithContext(t.Context()), ended, db.WithContext(cancelled).Begin()} {
				require.ErrorIs(t, box.Enqueue(handle, event("refused")), outbox.ErrNotTransaction)
			}
			hooked := &note{afterCreate: func(tx *gorm.DB) error { return box.Enqueue(tx, event("refused")) }}
			require.ErrorIs(t, db.Session(&gorm.Session{SkipDefaultTransaction: true}).Create(hooked).Error, outbox.ErrNotTransaction)
			require.Len(t, enqueued(database), 3)
		})
	}
}

func TestAnotherDialectIsRefusedByName(t *testing.T) {
	db, err := gorm.Open(tests.DummyDialector{})
	require.NoError(t, err)
	_, err = ormadapter.New(db, store.Config{})
	require.ErrorContains(t, err, `dialect is "dummy"`)
}
