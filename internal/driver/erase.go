package driver

import "context"

// Eraser is the role that removes what some events say from every table, for an operator.
type Eraser interface {
	// Erase does what store.Store.Erase describes. It visits the tables in the order in which an event passes through
	// them, so that one which moves meanwhile is erased or counted. After an error, the result says how far it got.
	Erase(ctx context.Context, options EraseOptions) (EraseResult, error)
}

// EraseOptions has the fields of store.EraseOptions, which describes them and converts to it.
type EraseOptions struct {
	AggregateID         string
	Header, HeaderValue string
	Topic               string
	DropOwed, DryRun    bool
}

// EraseResult has the fields of store.EraseResult, which describes them and converts from it.
type EraseResult struct {
	History, Dead, Scheduled, Parked int64
	Dropped, Owed, Locked            int64
}

// EraseRows is a set of rows that an erase goes through.
type EraseRows int

// The sets. AllEventRows and AllParkedRows are only ever counted.
const (
	ScheduledRows EraseRows = iota
	PendingRows
	DeadRows
	AllEventRows
	// HistoryRows leaves out the rows that have been erased already.
	HistoryRows
	WaitingParkedRows
	// GivenUpParkedRows are a consumer's dead letters and discarded messages.
	GivenUpParkedRows
	AllParkedRows
)

// ErasePass erases the matching rows of a set, or with countOnly counts them. It also counts the
// rows that it has left because they are locked.
type ErasePass func(ctx context.Context, rows EraseRows, countOnly bool) (done, locked int64, err error)

// EraseInOrder is [Eraser.Erase] for a driver that can make one pass.
func EraseInOrder(ctx context.Context, options EraseOptions, pass ErasePass) (EraseResult, error) {
	e := &erasure{ctx: ctx, options: options, pass: pass}
	e.result.Scheduled = e.erase(ScheduledRows)
	e.result.Dead = e.eraseQueue(PendingRows, DeadRows, AllEventRows)
	e.result.History = e.erase(HistoryRows)
	e.result.Parked = e.eraseQueue(WaitingParkedRows, GivenUpParkedRows, AllParkedRows)
	return e.result, e.err
}

// erasure is one call of [EraseInOrder]. Once err is set, its methods do nothing.
type erasure struct {
	ctx     context.Context
	options EraseOptions
	pass    ErasePass
	result  EraseResult
	err     error
}

func (e *erasure) erase(rows EraseRows) int64 { return e.run(rows, e.options.DryRun) }

func (e *erasure) count(rows EraseRows) int64 { return e.run(rows, true) }

func (e *erasure) run(rows EraseRows, countOnly bool) (done int64) {
	if e.err == nil {
		var locked int64
		done, locked, e.err = e.pass(e.ctx, rows, countOnly)
		e.result.Locked += locked
	}
	return done
}

// eraseQueue works on a table that has rows which are still owed, and rows which were given up on, and returns how many of
// the latter it erased. It takes the owed ones first, since a dead letter may be holding them back, and they could be
// sent before they were dropped or counted.
func (e *erasure) eraseQueue(owed, givenUp, all EraseRows) int64 {
	leftBefore := e.result.Owed + e.result.Locked
	if e.options.DropOwed {
		e.result.Dropped += e.erase(owed)
	} else {
		e.result.Owed += e.count(owed)
	}
	erased := e.erase(givenUp)
	if !e.options.DryRun {
		// A dead letter that an operator has retried between the two passes was seen by neither.
		left := e.count(all)
		e.result.Owed += max(0, leftBefore+left-e.result.Owed-e.result.Locked)
	}
	return erased
}
