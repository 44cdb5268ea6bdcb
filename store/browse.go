package store

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// PageSize is the most events on a [Page].
	PageSize = 50
	// browseSpan is about how many rows one query of a search looks at, and browseTime how long a search starts new queries.
	browseSpan = 10_000
	browseTime = 100 * time.Millisecond
)

// PageQuery says which page of events [Store.Browse] returns.
type PageQuery struct {
	// Filter selects the events. Its Since and Until here bound the time by which they are listed, which is [Listed.At].
	Filter
	// Status narrows them to one status, if set. Scheduled events are found only by theirs.
	Status EventStatus
	// After is the [Page.Next] of the page before, for the same filter and status. It is empty for the first page.
	After string
}

// Page is a part of a list of events.
type Page struct {
	Events []Listed
	// Next is where the list goes on, as text that fits in a URL. It is empty if nothing is left to search.
	Next string
	// SearchedTo is set if the page was cut short to save time. All events up to that point in the list have been searched.
	SearchedTo time.Time
}

// Listed is an event without its payload and headers.
type Listed struct {
	StoredEvent
	// At is when it was published, was discarded or became a dead letter; or else when it was queued, or is due.
	At time.Time
}

// Browse pages through events, latest first, or through scheduled events in the order in which they are due.
//
// Unlike [Store.Events] it stays quick in a large history, since it stops searching after about a tenth of a second. A page
// can therefore be short, or empty, and still have a Next. An event that changes its status meanwhile may be missed.
func (s *Store) Browse(ctx context.Context, query PageQuery) (page Page, _ error) {
	if err := query.Status.check(); err != nil {
		return page, err
	}
	selection, err := s.resolve(ctx, query.Filter)
	if err != nil {
		return page, err
	}
	walks := walksFor(query)
	if err := walks.resume(query.After); err != nil {
		return page, err
	}
	start := walks.bookmark()
	for began := time.Now(); len(page.Events) < PageSize; {
		w := walks.next()
		switch {
		case w == nil:
			return page, nil
		case len(w.ahead.Events) > 0:
			page.Events = append(page.Events, w.take())
		case time.Since(began) > browseTime && !w.at.IsStart() && walks.bookmark() != start: // Every page must get somewhere.
			page.Next, page.SearchedTo = walks.bookmark(), w.at.At.UTC()
			return page, nil
		default:
			w.ahead, err = s.db.Walk(ctx, driver.Step{
				Selection: selection, Status: w.status, After: w.at, Limit: PageSize + 1, Span: browseSpan,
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

func (w *walk) take() Listed {
	event := w.ahead.Events[0]
	w.at = w.ahead.Positions[0]
	listed := Listed{storedEvent(event), w.at.At.UTC()}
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
func walksFor(query PageQuery) walks {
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

// A bookmark has two numbers for each walk: the microseconds of its time, and its number, or doneMark.
const doneMark = -1

func (all walks) bookmark() string {
	var marks []byte
	for _, w := range all {
		microseconds, number := w.at.At.UnixMicro(), w.at.Number
		if w.at.At.IsZero() {
			microseconds = 0
		}
		if w.isDone {
			number = doneMark
		}
		marks = binary.AppendVarint(binary.AppendVarint(marks, microseconds), number)
	}
	return base64.RawURLEncoding.EncodeToString(marks)
}

var errBookmark = errors.New("outbox: the page's position is not from this search; start again from the first page")

func (all walks) resume(bookmark string) error {
	if bookmark == "" {
		return nil
	}
	marks, err := base64.RawURLEncoding.DecodeString(bookmark)
	if err != nil {
		return errBookmark
	}
	reader := bytes.NewReader(marks)
	for _, w := range all {
		microseconds, timeErr := binary.ReadVarint(reader)
		number, numberErr := binary.ReadVarint(reader)
		if timeErr != nil || numberErr != nil {
			return errBookmark
		}
		if w.at.Number, w.isDone = number, number == doneMark; microseconds != 0 {
			w.at.At = time.UnixMicro(microseconds)
		}
	}
	if reader.Len() > 0 {
		return errBookmark
	}
	return nil
}
