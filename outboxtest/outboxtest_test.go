package outboxtest_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/outboxtest"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type order struct {
	outbox.Recorder
	ID   uint
	Item string
}

func place(item string) *order {
	o := &order{Item: item}
	o.Record("order", "order.placed", o)
	return o
}

// spy keeps the message of a failure, instead of failing the test.
type spy struct {
	testing.TB
	message string
}

func (s *spy) Fatalf(format string, args ...any) {
	s.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (s *spy) failureOf(check func()) string {
	s.message = ""
	var ended sync.WaitGroup
	ended.Go(check)
	ended.Wait()
	return s.message
}

func open(t *testing.T, dialect gorm.Dialector) *gorm.DB {
	t.Helper()
	db, err := gorm.Open(dialect, &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return db
}

type member struct {
	ID        uint
	Email     string
	DeletedAt gorm.DeletedAt
}

func (m *member) OutboxEvents(change outbox.Change) ([]outbox.Event, error) {
	event, err := outbox.NewEvent("member", "", string(change), m.Email)
	return []outbox.Event{event}, err
}

func TestUpsertsAndBulkWritesOnSQLite(t *testing.T) {
	db := open(t, sqlite.Open(":memory:"))
	events := outboxtest.OnGORM(t, db)
	box, err := ormadapter.New(db, store.Config{})
	require.NoError(t, err)
	require.NoError(t, errors.Join(db.Use(box), box.EmitPerRow(&member{}), db.AutoMigrate(&member{}),
		db.Exec("CREATE UNIQUE INDEX live_email ON members (email) WHERE deleted_at IS NULL").Error))
	gave := func(err error, want ...outbox.Event) {
		t.Helper()
		require.NoError(t, err)
		for _, event := range want {
			events.RequireEnqueued(event)
		}
		require.Len(t, events.Drain(), len(want))
	}
	about := func(id, change, email string) outbox.Event {
		return outbox.Event{AggregateID: id, Type: change, Payload: []byte(`"` + email + `"`)}
	}
	gave(db.Model(&member{}).Create(&[]map[string]any{{"email": "a"}, {"email": "b"}}).Error,
		about("1", "created", "a"), about("2", "created", "b"))
	_, err = gorm.G[member](db).Where("email = 'a'").Delete(t.Context())
	gave(err, about("1", "deleted", "a"))
	byLiveEmail := clause.OnConflict{
		Columns: []clause.Column{{Name: "email"}}, UpdateAll: true,
		TargetWhere: clause.Where{Exprs: []clause.Expression{gorm.Expr("deleted_at IS NULL")}},
	}
	gave(db.Clauses(byLiveEmail).Create([]member{{Email: "a"}, {Email: "b"}}).Error,
		about("3", "created", "a"), about("2", "updated", "b"))
	err = db.Model(&member{}).Clauses(byLiveEmail).Create(map[string]any{"email": "b"}).Error
	require.ErrorContains(t, err, "write structs")
}

func TestAServiceBehavesAlikeOnSQLiteAndPostgreSQL(t *testing.T) {
	for name, dialect := range map[string]gorm.Dialector{
		"postgres":         postgres.Open(testenv.EmptyDatabase(t, testenv.Postgres(t)).URL),
		"sqlite":           sqlite.Open(filepath.Join(t.TempDir(), "test.db")),
		"sqlite in memory": sqlite.Open(":memory:"),
	} {
		t.Run(name, func(t *testing.T) {
			db := open(t, dialect)
			var events *outboxtest.Outbox
			if name != "postgres" {
				events = outboxtest.OnGORM(t, db)
			}
			box, err := ormadapter.New(db, store.Config{})
			require.NoError(t, err)
			if name == "postgres" {
				events = outboxtest.On(t, box.Store())
			}
			require.NoError(t, errors.Join(db.Use(box), db.AutoMigrate(&order{})))

			kettle, errRollBack := place("kettle"), errors.New("roll back")
			require.ErrorIs(t, db.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Create(kettle).Error, errRollBack) }), errRollBack)
			events.RequireNotEnqueued(outbox.Event{})
			for range 2 {
				require.NoError(t, db.Transaction(func(tx *gorm.DB) error { return tx.Save(kettle).Error }))
			}
			placed := events.RequireEnqueued(outbox.Event{AggregateID: "1", Payload: []byte(`{"Item": "kettle", "ID": 1}`)})
			require.Equal(t, outbox.Event{
				ID: placed.ID, Topic: "order", AggregateType: "order", AggregateID: "1", Type: "order.placed", SchemaVersion: 1,
				ContentType: outbox.ContentTypeJSON, Payload: []byte(`{"ID":1,"Item":"kettle"}`),
			}, placed)

			var handled []string
			events.DrainTo(func(topic string, msg *message.Message) error {
				handled = append(handled, fmt.Sprint(topic, " ", msg.Metadata["aggregate_id"], " ", msg.Metadata["tenant"], " ", string(msg.Payload)))
				if msg.UUID != placed.ID.String() {
					return nil
				}
				return db.Transaction(func(tx *gorm.DB) error {
					return box.Enqueue(tx, outbox.Event{
						Topic: "stock", AggregateID: "k", Type: "reserved", Payload: []byte("\xff"), ContentType: "x/y", Headers: map[string]string{"tenant": "a"},
					})
				})
			})
			require.Equal(t, []string{`order 1  {"ID":1,"Item":"kettle"}`, "stock k a \xff"}, handled)
			require.NoError(t, db.Save(kettle).Error)
			require.Empty(t, events.Drain())
		})
	}
}

func TestDrainKeepsTheOrderOfMoreEventsThanOneLookShows(t *testing.T) {
	db := testenv.NewDatabase(t)
	db.Fill("order", "k", 3, store.MaxQueryLimit+5)
	db.Exec("UPDATE outbox_events SET created_at = created_at - sequence * interval '1 s'")
	messages := outboxtest.On(t, db.Store).Drain()
	require.Len(t, messages, store.MaxQueryLimit+5)
	for i, msg := range messages {
		require.Equal(t, fmt.Sprintf(`{"n" : %d}`, i+1), string(msg.Payload))
	}
}

func TestEachCheckCanFailAndSaysWhy(t *testing.T) {
	s := &spy{TB: t}
	memory := outboxtest.InMemory(s)
	paid := outbox.Event{AggregateType: "order", AggregateID: "1", Type: "paid", Payload: []byte(`{"n": 9007199254740993}`), Headers: map[string]string{"a": "b"}}
	require.NoError(t, memory.Enqueue(t.Context(), nil, paid, testenv.Event("order", "1", "sent")))
	require.ErrorIs(t, memory.EnqueueSQL(t.Context(), nil, paid, outbox.Event{}), outbox.ErrInvalidEvent)
	require.Empty(t, s.failureOf(func() { memory.RequireEnqueued(paid) }))
	for _, absent := range []outbox.Event{
		{Type: "placed"}, {AggregateID: "2"}, {AggregateType: "user"}, {Topic: "user"}, {SchemaVersion: 2}, {ContentType: "x/y"}, {ID: [16]byte{1}},
		{Payload: []byte(`{"n": 9007199254740992}`)}, {Headers: map[string]string{"a": "c"}}, {Headers: map[string]string{"c": ""}},
	} {
		require.Regexp(t, "(?s)0 events match.*The outbox holds.*type `paid`", s.failureOf(func() { memory.RequireEnqueued(absent) }))
		require.Empty(t, s.failureOf(func() { memory.RequireNotEnqueued(absent) }))
	}
	require.Contains(t, s.failureOf(func() { memory.RequireEnqueued(outbox.Event{AggregateID: "1"}) }), "2 events match")
	require.Contains(t, s.failureOf(func() { memory.RequireNotEnqueued(outbox.Event{Type: "sent"}) }), "type `sent`")
	require.Contains(t, s.failureOf(func() {
		memory.DrainTo(func(string, *message.Message) error { return errors.New("no stock") })
	}), `handle paid of "1": no stock`)
	require.Len(t, memory.Drain(), 2)

	require.Contains(t, s.failureOf(func() { outboxtest.Recorded(s, &struct{}{}) }), "does not embed")
	db := open(t, postgres.Open(testenv.NewDatabase(t).URL))
	require.Contains(t, s.failureOf(func() { outboxtest.OnGORM(s, db) }), "use On")
}

func TestRecordedNeedsNoDatabase(t *testing.T) {
	kettle := place("kettle")
	kettle.Record("order", "order.paid", 39)
	events := outboxtest.Recorded(t, kettle)
	events.RequireEnqueued(outbox.Event{Type: "order.placed", Payload: []byte(`{"ID": 0, "Item": "kettle"}`)})
	require.Equal(t, "order.paid", events.Events()[1].Type)
}
