package drivertest

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/propagation"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

var writerChecks = []check{
	{"events commit and roll back with their transaction", checkAtomicity},
	{"events keep their order and every byte", checkFidelity},
	{"a refused enqueue cannot be committed", checkRefusal},
	{"a receipt tells how its transaction ended", checkReceipts},
	{"an aborted transaction cannot commit", checkAbort},
}

func checkAtomicity(f *fixture) {
	session := f.soleRelay()
	f.NoError(f.enqueue(event("t", "k", "rolled back")).Rollback())
	open := f.enqueue(event("t", "k", "committed"))
	f.Empty(f.scanAll(session))
	f.NoError(open.Commit())
	f.Equal([]string{"committed"}, labels(f.scanAll(session)))
	f.ErrorIs(f.Driver.Enqueue(f.ctx, open, []outbox.Event{event("t", "k", "late")}), outbox.ErrNotTransaction)
}

func checkFidelity(f *fixture) {
	const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	events := []outbox.Event{
		{
			ID: uuid.New(), AggregateType: "order", AggregateID: `주문 '"\{,}?`, Type: "paid", SchemaVersion: 3,
			Payload: []byte("{\"z\" :1.10,\n\t\"a\":12345678901234567890123, \"a\":\"\\u0000\"}\r\n"),
			Headers: map[string]string{"Tenant": "서울 \"a\"", "empty": ""},
		},
		{AggregateID: "binary", Type: "e", ContentType: "application/x-protobuf", Payload: []byte("\x00\xff\\x")},
		{AggregateID: "empty", Type: "e", ContentType: "text/plain"},
	}
	for i := range 50 {
		events = append(events, event("t", "k", strconv.Itoa(i)))
	}
	traced := propagation.TraceContext{}.Extract(f.ctx, propagation.MapCarrier{outbox.HeaderTraceParent: traceParent})
	tx := f.begin()
	f.NoError(f.Driver.Enqueue(traced, tx, events))
	f.NoError(tx.Commit())

	records := f.scanAll(f.soleRelay())
	f.Len(records, len(events))
	for i, record := range records {
		want := events[i]
		f.Equal(driver.Key{Topic: want.Destination(), AggregateID: want.AggregateID}, record.Key)
		f.Equal([]string{want.AggregateType, want.Type, string(want.Payload), traceParent},
			[]string{record.AggregateType, record.Type, string(record.Payload), record.TraceParent})
		f.NotEqual(uuid.Nil, record.ID)
		f.True(i == 0 || records[i-1].Sequence < record.Sequence, "sequences must rise")
	}
	var headers map[string]string
	f.NoError(json.Unmarshal(records[0].Headers, &headers))
	f.Equal(events[0].Headers, headers)
	f.Equal(events[0].ID, records[0].ID)
	f.Equal([]int{3, 1}, []int{records[0].SchemaVersion, records[1].SchemaVersion})
	f.Equal([]string{outbox.ContentTypeJSON, "application/x-protobuf"}, []string{records[0].ContentType, records[1].ContentType})
}

func checkKeyLocks(f *fixture) {
	first, second := f.begin(), f.begin()
	f.NoError(f.WithLockKeys.Enqueue(f.ctx, first, []outbox.Event{event("t", "k", "1")}))
	enqueued := make(chan error, 1)
	go func() { enqueued <- f.WithLockKeys.Enqueue(f.ctx, second, []outbox.Event{event("t", "k", "3")}) }()
	// Nothing shows that the second writer is waiting, so it is given time to get ahead, as it would if the key were not locked.
	began := time.Now()
	f.waitFor("time to pass", func() bool { return len(enqueued) > 0 || time.Since(began) > 200*time.Millisecond })
	f.NoError(f.WithLockKeys.Enqueue(f.ctx, first, []outbox.Event{event("t", "k", "2")}))
	f.NoError(first.Commit())
	f.NoError(<-enqueued)
	f.NoError(second.Commit())
	f.Equal([]string{"1", "2", "3"}, labels(f.scanAll(f.soleRelay())))
}

// checkRefusal checks that a transaction cannot commit after the database has refused one of its
// events. An earlier event in the transaction stands for the application's own row.
func checkRefusal(f *fixture) {
	first := event("t", "k", "first")
	f.commit(first)
	tx := f.enqueue(event("t", "k", "business row"))
	f.ErrorIs(f.Driver.Enqueue(f.ctx, tx, []outbox.Event{first}), outbox.ErrDuplicateID)
	f.Error(tx.Commit())
	f.hasStatuses("first:pending")
}

func checkReceipts(f *fixture) {
	receiptFor := func(tx driver.QueryTx, skipPending bool, events ...outbox.Event) string {
		return must(f.Driver.EnqueueWithReceipt(f.ctx, tx, events, skipPending)).in(f)
	}
	rolledBack := f.begin()
	ofRolledBack := receiptFor(rolledBack, false, event("t", "k", "rolled back"))
	f.NoError(rolledBack.Rollback())

	tx, kept := f.begin(), event("t", "k", "kept")
	ofKept := receiptFor(tx, false, kept)
	must(tx.ExecContext(f.ctx, "SAVEPOINT before_undone")).in(f)
	ofUndone := receiptFor(tx, false, event("t", "k", "undone"))
	must(tx.ExecContext(f.ctx, "ROLLBACK TO SAVEPOINT before_undone")).in(f)
	f.Equal(driver.InProgress, must(f.Driver.Outcome(f.ctx, tx, ofKept)).in(f))
	f.Equal(driver.RolledBack, must(f.Driver.Outcome(f.ctx, tx, ofUndone)).in(f))
	f.NoError(tx.Commit())

	later := f.begin()
	f.Equal(driver.Committed, must(f.Driver.Outcome(f.ctx, later, ofKept)).in(f))
	f.Equal(driver.RolledBack, must(f.Driver.Outcome(f.ctx, later, ofUndone)).in(f))
	f.Equal(driver.RolledBack, must(f.Driver.Outcome(f.ctx, later, ofRolledBack)).in(f))
	f.Empty(receiptFor(later, true, kept))
	f.NotEmpty(receiptFor(later, true, kept, event("t", "k", "new")))
	f.NoError(later.Commit())
	f.hasStatuses("kept:pending", "new:pending")
}

func checkAbort(f *fixture) {
	tx := f.enqueue(event("t", "k", "business row"))
	ended, end := context.WithCancel(f.ctx)
	end()
	f.Driver.Abort(ended, tx)
	f.Error(tx.Commit())
	f.hasStatuses()
}
