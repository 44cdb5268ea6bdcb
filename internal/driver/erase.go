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
