package store

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// Filter selects the events that match every field that is set.
type Filter struct {
	// All confirms that a retry, a discard or a replay is meant for every event. To prevent accidents, those
	// operations refuse a filter that has nothing but Consumer and FinishedAsOf. A look-up does not need All.
	All bool
	// Consumer selects among the messages that this consumer's inbox has parked (stored to handle later), instead of the outbox's
	// events. [AnyConsumer] selects among every consumer's. The filter's times then refer to when a message was parked.
	Consumer string
	// IDs selects the events with these ids. Nil selects any id, and an empty list that is not nil is an error. If
	// you compute the list, check that it has an element: a list that came out nil would select too much.
	IDs         []uuid.UUID
	Topic       string
	Type        string
	AggregateID string
	// ScheduleName selects the scheduled event whose [outbox.Schedule] has this name.
	ScheduleName string
	// Since and Until bound the time of enqueue. Since is inclusive and Until is not.
	Since, Until time.Time
	// OlderThan selects events enqueued at least this long ago, by the database's clock.
	OlderThan time.Duration
	// PublishedSince selects the events that were published or discarded at or after this time, whenever they
	// were enqueued. Use it to replay what a broker lost in a crash, which is what it received most recently.
	PublishedSince time.Time
	// LastError selects the events whose last error is exactly this text, as a [DeadGroup] has it.
	LastError string
	// FinishedAsOf selects the events that had been published, been discarded or become dead letters by this time. Of a
	// consumer's messages it selects only dead letters. It keeps a change from reaching events that came after a count.
	FinishedAsOf time.Time
}

// AnyConsumer is a [Filter.Consumer] that matches every consumer.
const AnyConsumer = "*"

// IsZero reports whether no field is set.
func (f Filter) IsZero() bool {
	return !f.All && f.Consumer == "" && f.IDs == nil && f.Topic == "" && f.Type == "" && f.AggregateID == "" &&
		f.ScheduleName == "" && f.Since.IsZero() && f.Until.IsZero() && f.OlderThan == 0 && f.PublishedSince.IsZero() &&
		f.LastError == "" && f.FinishedAsOf.IsZero()
}

// resolveForChange is [Store.resolve] for an operation that changes events. It refuses a filter that selects
// nothing in particular, so that a computed list of ids which came out nil does not change every event.
func (s *Store) resolveForChange(ctx context.Context, f Filter) (driver.Selection, error) {
	narrowing := f
	narrowing.Consumer, narrowing.FinishedAsOf = "", time.Time{} // They only say whose events are meant, and as of when.
	if narrowing.IsZero() {
		return driver.Selection{}, errors.New("outbox: the filter would change every event; select some, or set All")
	}
	return s.resolve(ctx, f)
}

// resolve checks a filter and the schema, and returns the filter as a driver takes it. OlderThan becomes
// a fixed time, so that every step of a long operation selects the same events.
func (s *Store) resolve(ctx context.Context, f Filter) (driver.Selection, error) {
	selection := driver.Selection{
		Consumer: f.Consumer, IDs: f.IDs, Topic: f.Topic, Type: f.Type, AggregateID: f.AggregateID,
		ScheduleName: f.ScheduleName, LastError: f.LastError,
		Since: f.Since, Until: f.Until, PublishedSince: f.PublishedSince, FinishedAsOf: f.FinishedAsOf,
	}
	switch {
	case f.IDs != nil && len(f.IDs) == 0:
		return selection, errors.New("outbox: the filter's list of ids is empty; to select by other fields alone, leave it nil")
	case f.OlderThan < 0:
		return selection, errors.New("outbox: the filter's age is negative")
	case !f.Until.IsZero() && !f.Since.Before(f.Until):
		return selection, errors.New("outbox: the filter's time range is empty; its start must be before its end")
	}
	if err := s.CheckSchema(ctx); err != nil || f.OlderThan == 0 {
		return selection, err
	}
	now, err := s.db.Now(ctx)
	if cutoff := now.Add(-f.OlderThan); f.Until.IsZero() || cutoff.Before(f.Until) {
		selection.Until = cutoff
	}
	return selection, err
}
