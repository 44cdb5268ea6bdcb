// Package demo gives the Example functions what a user's program would have: servers
// and error handling.
package demo

import (
	"context"
	"log"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// Must returns the value of a call that should succeed.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check ends the example on an error.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// DatabaseURL returns a new database with no tables.
func DatabaseURL() string { return testenv.EmptyDatabase(T, testenv.Postgres(T)).URL }

// Pool returns a pool on a new database with no tables.
func Pool() *pgxpool.Pool { return testenv.EmptyDatabase(T, testenv.Postgres(T)).Pool }

// Store returns a migrated store with these events pending, and its pool.
func Store(pending ...outbox.Event) (*store.Store, *pgxpool.Pool) {
	db := testenv.NewDatabase(T)
	db.Commit(pending...)
	return db.Store, db.Pool
}

// LogicalPool is [Pool] on a server with wal_level=logical.
func LogicalPool() *pgxpool.Pool {
	return testenv.EmptyDatabase(T, testenv.Own(T, servers.StartPostgres, "wal_level=logical")).Pool
}

// KafkaURL returns a running broker.
func KafkaURL() string { return kafkatest.Shared(T).URL() }

// RabbitMQURL returns a running broker.
func RabbitMQURL() string { return rabbitmqtest.Shared(T).URL() }

// RedisURL returns a running broker with no streams.
func RedisURL() string { return testenv.Own(T, redistest.Start).URL() }

// OrderPaid is an event for the topic "order".
func OrderPaid() outbox.Event {
	return outbox.Event{AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`)}
}

// T stands for a test's t. A failure panics, and clean-ups wait for [testenv.Main].
var T testing.TB = example{}

type example struct{ testing.TB }

func (example) Helper()                           {}
func (example) Name() string                      { return "Example" }
func (example) Context() context.Context          { return context.Background() }
func (example) Errorf(format string, args ...any) { log.Panicf(format, args...) }
func (example) Fatalf(format string, args ...any) { log.Panicf(format, args...) }

func (example) Cleanup(cleanup func()) {
	testenv.AtExit(func() error {
		cleanup()
		return nil
	})
}
