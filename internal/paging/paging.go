// Package paging lists events a page at a time, for the console. It stays quick in a large history, since it stops
// searching after about a tenth of a second. A page can therefore be short, or empty, and still have a next one.
//
// A walk is the progress through one set of rows, such as history or the dead letters, in the order of its index. A page
// merges one or more walks, and a bookmark records where each of them stands, so that the next page can go on from there.
package paging

import (
	"context"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

const (
	// Size is the most events on a [Page].
	Size = 50
	// searchSpan is about how many rows one query of a search looks at, and searchTime how long a search starts new queries.
	searchSpan = 10_000
	searchTime = 100 * time.Millisecond
)

// Query says which page to read.
type Query struct {
	// Filter selects the events, and must be valid. Its Since and Until here bound [Event.At], and its other times do not count.
	store.Filter
	// Status narrows them to one status, if set. Scheduled events are found only by theirs.
	Status store.EventStatus
	// After is the [Page.Next] of the page before, for the same filter and status. It is empty for the first page.
	After string
}

// Page is a part of a list of events.
type Page struct {
	Events []Event
	// Next is where the list goes on, as text that fits in a URL. It is empty if nothing is left to search.
	Next string
	// SearchedTo is set if the page was cut short to save time. All events up to that point in the list have been searched.
	SearchedTo time.Time
}

// Event is an event without its payload and headers.
type Event struct {
	driver.StoredEvent
	// At is when it was published, was discarded or became a dead letter; or else when it was queued, or is due.
	At time.Time
}

// Read returns events latest first, or scheduled events in the order in which they are due. An event that changes its
// status between two pages may be missed.
func Read(ctx context.Context, events *store.Store, query Query) (page Page, err error) {
	walks := walksFor(query)
	if err := walks.resume(query.After); err != nil {
		return page, err
	}
	if err := events.CheckSchema(ctx); err != nil {
		return page, err
	}
	selection := driver.Selection{
		Consumer: query.Consumer, IDs: query.IDs, Topic: query.Topic, Type: query.Type, AggregateID: query.AggregateID,
		ScheduleName: query.ScheduleName, LastError: query.LastError, Since: query.Since, Until: query.Until,
	}
	start := walks.bookmark()
	for began := time.Now(); len(page.Events) < Size; {
		w := walks.next()
		switch {
		case w == nil:
			return page, nil
		case len(w.ahead.Events) > 0:
			page.Events = append(page.Events, w.take())
		case time.Since(began) > searchTime && !w.at.IsStart() && walks.bookmark() != start: // Every page must get somewhere.
			page.Next, page.SearchedTo = walks.bookmark(), w.at.At.UTC()
			return page, nil
		default:
			w.ahead, err = driver.Of(events).Walk(ctx, driver.Step{
				Selection: selection, Status: w.status, After: w.at, Limit: Size + 1, Span: searchSpan,
			})
			if err != nil {
				return Page{}, err
			}
			w.settle()
		}
	}
	if walks.next() != nil {
		page.Next = walks.bookmark()
	}
	return page, nil
}

// walk is the progress through one set of rows. A list of every status merges three, since each has its own index.
type walk struct {
	status driver.EventStatus
	// at is the position up to which all has been listed or searched. ahead has the rows after it that have been read.
	at     driver.Position
	ahead  driver.Stretch
	isDone bool
}

func (w *walk) take() Event {
	event := w.ahead.Events[0]
	w.at = w.ahead.Positions[0]
	listed := Event{event, w.at.At.UTC()}
	w.ahead.Events, w.ahead.Positions = w.ahead.Events[1:], w.ahead.Positions[1:]
	w.settle()
	return listed
}

// settle moves to just before the next row that was read, or to the end of the stretch if none is left. A later page then
// neither searches the same rows again, nor lists those that have been added at the start.
func (w *walk) settle() {
	switch {
	case len(w.ahead.Events) == 0:
		w.at, w.isDone = w.ahead.End, w.ahead.IsLast
	case w.status != driver.Scheduled: // Numbers fall along the walk.
		w.at = w.ahead.Positions[0]
		w.at.Number++
	}
}

// head returns the latest time that the walk's next row can have.
func (w *walk) head() time.Time {
	if len(w.ahead.Positions) > 0 {
		return w.ahead.Positions[0].At
	}
	return w.at.At
}

type walks []*walk

// walksFor puts history first, so that an event which is published meanwhile is not listed twice.
func walksFor(query Query) walks {
	if query.Status != "" || query.Consumer != "" {
		return walks{{status: driver.EventStatus(query.Status)}}
	}
	return walks{{}, {status: driver.Dead}, {status: driver.Pending}}
}

// next returns a walk that has not begun, or else the one that may have the latest row, or nil if all are done.
func (all walks) next() (next *walk) {
	for _, w := range all {
		switch {
		case w.isDone:
		case w.at.IsStart() && len(w.ahead.Events) == 0:
			return w
		case next == nil || w.head().After(next.head()):
			next = w
		}
	}
	return next
}
