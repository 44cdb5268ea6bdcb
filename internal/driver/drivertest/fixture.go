package drivertest

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// fixture is one check's migrated database. Its methods, and its assertions, end the check at any failure.
type fixture struct {
	*require.Assertions
	Database
	tb  testing.TB
	ctx context.Context
}

// patience bounds a whole check, so that a driver that blocks fails instead of hanging.
const patience = 90 * time.Second

func newFixture(tb testing.TB, database Database) *fixture {
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	tb.Cleanup(cancel)
	f := &fixture{Assertions: require.New(tb), Database: database, tb: tb, ctx: ctx}
	f.NoError(f.Driver.Migrate(ctx))
	return f
}

// result is a call's value and error, on their way to [result.in].
type result[T any] struct {
	value T
	err   error
}

// must(call()).in(f) returns the call's value, and ends the check if the call failed.
func must[T any](value T, err error) result[T] { return result[T]{value, err} }

func (r result[T]) in(f *fixture) T {
	f.tb.Helper()
	f.NoError(r.err)
	return r.value
}

func (f *fixture) waitFor(what string, holds func() bool) {
	f.tb.Helper()
	for !holds() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-f.ctx.Done():
			f.FailNow("gave up waiting for " + what)
		}
	}
}

// event returns a valid event. The checks tell events apart by a label, which is the event's type.
func event(topic, aggregateID, label string) outbox.Event {
	return outbox.Event{ID: uuid.New(), Topic: topic, AggregateID: aggregateID, Type: label, Payload: []byte(`{}`)}
}

func (f *fixture) begin() *sql.Tx {
	tx := must(f.DB.BeginTx(f.ctx, nil)).in(f)
	f.tb.Cleanup(func() { _ = tx.Rollback() }) // It may have ended already.
	return tx
}

// enqueue adds events to a new transaction, which it leaves open.
func (f *fixture) enqueue(events ...outbox.Event) *sql.Tx {
	tx := f.begin()
	f.NoError(f.Driver.Enqueue(f.ctx, tx, events))
	return tx
}

func (f *fixture) commit(events ...outbox.Event) { f.NoError(f.enqueue(events...).Commit()) }

const everyShard = ^driver.Shards(0)

var roomy = driver.Limits{Events: 1000, Bytes: 1 << 20}

// everything returns a scan of all shards and topics.
func everything() driver.Scan { return driver.Scan{Limits: roomy, Shards: everyShard, Except: true} }

// join starts a session that owns no shards yet.
func (f *fixture) join(name string, lease time.Duration) driver.Session {
	return must(f.Driver.Join(f.ctx, driver.Member{Name: name, Lease: lease, Wake: func() {}})).in(f)
}

// soleRelay starts a session that owns every shard.
func (f *fixture) soleRelay() driver.Session {
	session := f.join("sole", time.Hour)
	f.Equal(everyShard, must(session.Renew(f.ctx)).in(f).Owned)
	return session
}

// scanAll returns the pending events, except those of held keys, which are hidden from scans, as after a failure.
func (f *fixture) scanAll(session driver.Session) []driver.Record {
	return must(session.Scan(f.ctx, everything())).in(f).Records
}

func (f *fixture) acknowledge(records ...driver.Record) {
	refs := make([]driver.Ref, len(records))
	for i, record := range records {
		refs[i] = record.Ref
	}
	f.NoError(f.Driver.Acknowledge(f.ctx, refs, true))
}

// deadly is a failure that makes a dead letter.
var deadly = driver.Failure{Reason: "refused", SpendsAttempt: true, Dead: true}

func holdFor(record driver.Record, failure driver.Failure) []driver.Hold {
	failure.Event = record.Ref
	return []driver.Hold{{Key: record.Key, Failure: &failure}}
}

// fail stores a failure of an event, and returns the dead letters that this made.
func (f *fixture) fail(session driver.Session, record driver.Record, failure driver.Failure) []driver.Ref {
	return must(session.Hold(f.ctx, holdFor(record, failure))).in(f)
}

func (f *fixture) dueKeys(session driver.Session) []driver.HeldKey {
	return must(session.DueKeys(f.ctx, everyShard, nil, 100)).in(f)
}

func labels(records []driver.Record) (types []string) {
	for _, record := range records {
		types = append(types, record.Type)
	}
	return types
}

// statuses returns what a look-up finds, each as "label:status".
func (f *fixture) statuses(lookup driver.Lookup) (found []string) {
	lookup.Limit = 100
	for _, stored := range must(f.Driver.Events(f.ctx, lookup)).in(f) {
		found = append(found, stored.Type+":"+string(stored.Status))
	}
	return found
}

// hasStatuses requires the outbox to have exactly these events, each given as "label:status".
func (f *fixture) hasStatuses(want ...string) {
	f.tb.Helper()
	f.ElementsMatch(want, f.statuses(driver.Lookup{}))
}
