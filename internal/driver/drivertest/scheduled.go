package drivertest

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

var scheduledChecks = []check{
	{"a scheduled event takes its place when it is due, whole", checkComingDue},
	{"a name replaces and cancels, and tells whether in time", checkCancel},
	{"relays that enqueue at once keep a key's due events in order", checkConcurrentlyDue},
	{"a due event waits while a pending one has its id", checkDueDuplicate},
	{"due events are enqueued in bounded batches, in order", checkDueBatches},
	{"a receipt covers scheduled events", checkScheduledReceipt},
	{"an operator lists, counts and cancels scheduled events", checkScheduledOperator},
	{"an event that is due soon wakes a listener", checkListenScheduled},
}

// later returns an event of the key "k" with a schedule. Its label is its type.
func later(label, name string, after time.Duration) outbox.Event {
	e := event("t", "k", label)
	e.Schedule = outbox.Schedule{After: after, Name: name}
	return e
}

func (f *fixture) enqueueDue() driver.DueBatch { return must(f.Driver.EnqueueDue(f.ctx)).in(f) }

// cancel commits a cancel, and returns whether it was in time.
func (f *fixture) cancel(name string) bool {
	tx := f.begin()
	inTime := must(f.Driver.Cancel(f.ctx, tx, name)).in(f)
	f.NoError(tx.Commit())
	return inTime
}

func checkComingDue(f *fixture) {
	now := must(f.Driver.Now(f.ctx)).in(f)
	second := later("second", `"{a,b}" \ 이름`, 0)
	second.Schedule.At = now.Add(2 * time.Hour).In(time.FixedZone("", -5*3600))
	second.ContentType, second.Payload, second.Headers = "x/y", []byte{0, 0xff}, map[string]string{"h": `"`}
	f.commit(second, later("first", "", time.Hour), event("t", "k", "at once"), later("last", "", 3*time.Hour))
	f.NoError(f.enqueue(later("rolled back", "", time.Hour)).Rollback())
	session := f.soleRelay()
	f.Equal(driver.DueBatch{NextIn: driver.ScheduleHorizon}, f.enqueueDue())
	f.commit(event("t", "k", "written later"))

	f.NoError(f.Driver.BringForward(f.ctx, 2*time.Hour))
	batch := f.enqueueDue()
	f.commit(event("t", "k", "after they were due"))
	records := f.scanAll(session)
	f.Equal([]string{"at once", "written later", "first", "second", "after they were due"}, labels(records))
	got := records[3]
	f.Equal([]any{second.ID, second.Payload, "x/y", batch.Last}, []any{got.ID, got.Payload, got.ContentType, got.Sequence})
	f.JSONEq(`{"h": "\""}`, string(got.Headers))
	f.WithinDuration(now, got.CreatedAt, time.Millisecond, "an event's time is when it came due")
	f.True(must(f.Driver.IsPending(f.ctx, batch.Last)).in(f))
	f.acknowledge(got)
	f.False(must(f.Driver.IsPending(f.ctx, batch.Last)).in(f))
	f.Zero(f.enqueueDue().Last, "an event is enqueued once")

	f.commit(later("soon", "", driver.ScheduleHorizon-time.Millisecond))
	f.Less(f.enqueueDue().NextIn, driver.ScheduleHorizon)
}

func checkCancel(f *fixture) {
	f.commit(later("replaced", "a", time.Hour), later("replaced in its call", "b", 0), later("cancelled", "b", 0))
	f.commit(later("replacement", "a", 0))
	f.False(f.cancel("B"))
	f.True(f.cancel("b"))
	f.False(f.cancel("b"))
	f.enqueueDue()
	f.False(f.cancel("a"))
	f.hasStatuses("replacement:pending")
	f.Empty(f.statuses(driver.Lookup{Status: driver.Scheduled}))
}

func checkOpenCancel(f *fixture) {
	f.commit(later("kept", "a", 0), later("cancelled", "b", 0), later("other", "c", 0))
	undone, committed := f.begin(), f.begin()
	f.True(must(f.Driver.Cancel(f.ctx, undone, "a")).in(f))
	f.True(must(f.Driver.Cancel(f.ctx, committed, "b")).in(f))
	f.Positive(f.enqueueDue().NextIn, "an event that is passed over must not make the relay spin")
	f.hasStatuses("other:pending")
	f.NoError(undone.Rollback())
	f.NoError(committed.Commit())
	f.enqueueDue()
	f.hasStatuses("other:pending", "kept:pending")
}

func checkCancelOfReplacement(f *fixture) {
	const rounds = 20 // The second cancel is not known to be waiting, but in most rounds it is.
	for range rounds {
		f.commit(later("first", "a", time.Hour))
		replacing, cancelling := f.begin(), f.begin()
		f.True(must(f.Driver.Cancel(f.ctx, replacing, "a")).in(f))
		var inTime bool
		var racing errgroup.Group
		racing.Go(func() (err error) {
			inTime, err = f.Driver.Cancel(f.ctx, cancelling, "a")
			return errors.Join(err, cancelling.Commit())
		})
		f.NoError(f.Driver.Enqueue(f.ctx, replacing, []outbox.Event{later("replacement", "a", time.Hour)}))
		f.NoError(errors.Join(replacing.Commit(), racing.Wait()))
		f.True(inTime)
	}
}

func checkConcurrentlyDue(f *fixture) {
	var events []outbox.Event
	var want []string
	for i := range 4000 {
		events, want = append(events, later(strconv.Itoa(i), "", -time.Second)), append(want, strconv.Itoa(i))
	}
	f.commit(events...)
	f.waitFor("every event to be enqueued", func() bool {
		var relays errgroup.Group
		for range 4 {
			relays.Go(func() error {
				_, err := f.Driver.EnqueueDue(f.ctx)
				return err
			})
		}
		f.NoError(relays.Wait())
		return must(f.Driver.CountScheduled(f.ctx, driver.Selection{})).in(f) == 0
	})
	scan := everything()
	scan.Events = len(want)
	f.True(slices.Equal(want, labels(must(f.soleRelay().Scan(f.ctx, scan)).in(f).Records)), "they are out of order")
}

func checkDueDuplicate(f *fixture) {
	pending, twin := event("t", "k", "pending"), later("twin", "twin", 0)
	twin.ID = pending.ID
	f.commit(pending)
	f.commit(twin, later("other", "other", 0))
	f.enqueueDue()
	f.hasStatuses("pending:pending", "other:pending")
	f.acknowledge(f.scanAll(f.soleRelay())...)
	f.enqueueDue()
	f.Equal([]string{"twin:pending"}, f.statuses(driver.Lookup{Status: driver.Pending}))

	twin.ID, twin.Schedule.Name = uuid.New(), ""
	twin.Schedule.After = time.Hour
	f.commit(twin)
	f.ErrorIs(f.Driver.Enqueue(f.ctx, f.begin(), []outbox.Event{twin}), outbox.ErrDuplicateID)
}

func checkDueBatches(f *fixture) {
	var events []outbox.Event
	var want []string
	for i := range 1500 {
		events, want = append(events, later(strconv.Itoa(i), "", -time.Second)), append(want, strconv.Itoa(i))
	}
	for i := 1490; i < len(events); i++ {
		events[i].Payload = []byte(`"` + strings.Repeat("x", 900_000) + `"`)
	}
	f.commit(events...)
	batches := 1
	for f.enqueueDue().More {
		batches++
	}
	f.GreaterOrEqual(batches, 3, "one limit is in events and one in bytes")
	scan := everything()
	scan.Limits = driver.Limits{Events: 2000, Bytes: 16 << 20}
	f.Equal(want, labels(must(f.soleRelay().Scan(f.ctx, scan)).in(f).Records))
}

func checkScheduledReceipt(f *fixture) {
	events := []outbox.Event{later("unnamed", "", time.Hour), later("named", "a", time.Hour)}
	for _, want := range []driver.Outcome{driver.RolledBack, driver.Committed} {
		tx := f.begin()
		receipt := must(f.Driver.EnqueueWithReceipt(f.ctx, tx, events, true)).in(f)
		if want == driver.Committed {
			f.NoError(tx.Commit())
		} else {
			f.NoError(tx.Rollback())
		}
		asking := f.begin()
		f.Equal(want, must(f.Driver.Outcome(f.ctx, asking, receipt)).in(f))
		f.NoError(asking.Commit())
	}
	f.Empty(must(f.Driver.EnqueueWithReceipt(f.ctx, f.begin(), events, true)).in(f), "both are scheduled already")
}

func checkScheduledOperator(f *fixture) {
	other := later("other", "", 3*time.Hour)
	other.Topic = "other"
	f.commit(other, later("next", "a", time.Hour), later("overdue", "b", -time.Hour), event("t", "k", "e"))
	f.Equal([]string{"overdue:scheduled", "next:scheduled", "other:scheduled"},
		f.statuses(driver.Lookup{Status: driver.Scheduled}))
	f.Equal([]string{"other:scheduled"}, f.statuses(driver.Lookup{Selection: driver.Selection{IDs: []uuid.UUID{other.ID}}}))
	byName := driver.Lookup{Selection: driver.Selection{ScheduleName: "a"}, Limit: 9, WithPayloads: true}
	found := must(f.Driver.Events(f.ctx, byName)).in(f)
	f.Len(found, 1)
	f.Equal([]any{"a", "{}", time.Hour},
		[]any{found[0].ScheduleName, found[0].Payload, found[0].DeliverAt.Sub(found[0].CreatedAt)})
	counted := must(f.Driver.Overview(f.ctx)).in(f).Scheduled
	f.Equal([]int64{3, 1}, []int64{counted.Waiting, counted.Overdue})
	f.InDelta(patience.Seconds()/2, counted.OverdueSeconds, patience.Seconds()/2, "it counts from when it was written")

	inTopic := driver.Selection{Topic: "t"}
	f.EqualValues(2, must(f.Driver.CountScheduled(f.ctx, inTopic)).in(f))
	f.EqualValues(2, must(f.Driver.CancelScheduled(f.ctx, inTopic)).in(f))
	f.Equal([]string{"other:scheduled"}, f.statuses(driver.Lookup{Status: driver.Scheduled}))
	f.hasStatuses("e:pending")
}

func checkListenScheduled(f *fixture) {
	heard := f.listen(0)
	if heard == nil {
		return
	}
	before := heard.scheduled.Load()
	f.commit(later("e", "", time.Second))
	f.waitFor("a wake-up", func() bool { return heard.scheduled.Load() > before })
}
