package integration

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/outboxtest"
	"github.com/outbox/outbox/store"
)

type order struct {
	outbox.Recorder
	ID   uint
	Item string
}

// openSingle opens a pool of one connection, which an in-memory SQLite needs.
func openSingle(t *testing.T, dialect gorm.Dialector) *gorm.DB {
	t.Helper()
	db, pool := openGORM(t, dialect, gorm.Config{})
	pool.SetMaxOpenConns(1)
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
	db := openSingle(t, sqlite.Open(":memory:"))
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
		"stand-in":         sqlite.Open(":memory:"),
	} {
		t.Run(name, func(t *testing.T) {
			db := openSingle(t, dialect)
			var events *outboxtest.Outbox
			if name == "stand-in" {
				events = outboxtest.OnGORM(t, db)
			}
			box, err := ormadapter.New(db, store.Config{})
			require.NoError(t, err)
			if events == nil {
				events = outboxtest.On(t, box.Store())
			}
			require.NoError(t, errors.Join(db.Use(box), db.AutoMigrate(&order{})))

			kettle := &order{Item: "kettle"}
			kettle.Record("order", "order.placed", kettle)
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
