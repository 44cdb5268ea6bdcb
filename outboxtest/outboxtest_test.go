package outboxtest_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/testenv"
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

func TestDrainKeepsTheOrderOfMoreEventsThanOneLookShows(t *testing.T) {
	testenv.Slow(t)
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

func TestScheduledEventsWaitInMemoryUntilTimeIsAdvanced(t *testing.T) {
	s := &spy{TB: t}
	memory, noon := outboxtest.InMemory(s), time.Now().Add(12*time.Hour)
	for label, schedule := range map[string]outbox.Schedule{
		"second": {At: noon}, "first": {After: time.Hour, Name: "a"}, "cancelled": {After: time.Hour, Name: "b"},
	} {
		event := testenv.Event("order", "1", label)
		event.Schedule = schedule
		require.NoError(t, memory.Enqueue(t.Context(), nil, event))
	}
	for _, want := range []bool{true, false} {
		inTime, err := memory.Cancel(t.Context(), nil, "b")
		require.NoError(t, err)
		require.Equal(t, want, inTime)
	}
	require.Empty(t, s.failureOf(func() { memory.RequireScheduled(outbox.Event{Type: "second", Schedule: outbox.Schedule{At: noon}}) }))
	require.Contains(t, s.failureOf(func() { memory.RequireNotScheduled(outbox.Event{Type: "first"}) }), "name `a`")
	for _, absent := range []outbox.Schedule{{Name: "b"}, {After: 2 * time.Hour}, {At: noon.Add(time.Minute)}} {
		require.Regexp(t, "(?s)0 scheduled events match.*type `first`", s.failureOf(func() { memory.RequireScheduled(outbox.Event{Schedule: absent}) }))
	}
	require.Contains(t, s.failureOf(func() { memory.RequireEnqueued(outbox.Event{Type: "first"}) }), "Advance makes them due")
	memory.Advance(12 * time.Hour)
	events := memory.Events()
	require.Len(t, events, 2)
	require.Equal(t, []string{"first", "second"}, []string{events[0].Type, events[1].Type})
}
