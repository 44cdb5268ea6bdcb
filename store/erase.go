package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// EraseOptions say what [Store.Erase] erases. Set AggregateID or Header. An event must match every field that is set.
type EraseOptions struct {
	AggregateID string
	// Header is the name of one of [outbox.Event.Headers], and HeaderValue is what it must have. Letter case matters.
	Header, HeaderValue string
	// Topic narrows the search. A parked message has the topic that its consumer subscribes to, with any prefix.
	Topic string
	// DropOwed also erases what is still on its way, which is then never delivered: pending events, and parked messages
	// that wait for a handler. A relay that has an event in memory already may still send it, so stop the relays first.
	DropOwed bool
	// DryRun counts, and changes nothing.
	DryRun bool
}

// EraseResult is what [Store.Erase] did or, in a dry run, would do. Nothing that matched is left if Owed and Locked are 0.
type EraseResult struct {
	// History counts the published and discarded events that were erased, and Dead the outbox's dead letters.
	History int64 `json:"history"`
	Dead    int64 `json:"dead"`
	// Scheduled counts the scheduled events that were cancelled.
	Scheduled int64 `json:"scheduled"`
	// Parked counts the consumers' dead letters and discarded messages that were deleted.
	Parked int64 `json:"parked"`
	// Dropped counts the pending events and waiting messages that DropOwed has erased. Without DropOwed they
	// are left and counted in Owed: erase again once they have been delivered.
	Dropped int64 `json:"dropped"`
	Owed    int64 `json:"owed"`
	// Locked counts the rows that were left because another transaction was changing them. Erase again for those.
	Locked int64 `json:"locked"`
}

// Erase removes the payloads, headers and error texts of some events from this outbox's tables, as when a person asks to be
// forgotten. In history an event keeps its id, aggregate, type and times, and can no longer be replayed. Dead letters are
// discarded, scheduled events are cancelled, and the parked messages of the consumers in this database are deleted.
// Later events of their keys go on, and consumers still recognise duplicates.
//
// It works in short steps that make no writer wait, and is safe to repeat. A search by header reads all of history.
// It cannot reach brokers, exports, backups, or an inbox in another database.
func (s *Store) Erase(ctx context.Context, options EraseOptions) (EraseResult, error) {
	if err := options.check(); err != nil {
		return EraseResult{}, err
	}
	if err := s.CheckSchema(ctx); err != nil {
		return EraseResult{}, err
	}
	result, err := s.db.Erase(ctx, driver.EraseOptions(options))
	return EraseResult(result), err
}

func (o EraseOptions) check() error {
	switch {
	case o.AggregateID == "" && o.Header == "":
		return errors.New("outbox: say whose events to erase, by an aggregate id or by a header")
	case (o.Header == "") != (o.HeaderValue == ""):
		return errors.New("outbox: to erase by a header, give both its name and its value")
	case o.Header == "":
		return nil
	}
	// A header that the relay adds is not stored, so a search for it would find nothing and pass for a success.
	sample := outbox.Event{AggregateID: "-", Type: "-", Payload: []byte("{}")}
	sample.Headers = map[string]string{o.Header: o.HeaderValue}
	if invalid, isInvalid := errors.AsType[*outbox.InvalidEventError](sample.Validate()); isInvalid {
		return fmt.Errorf("outbox: no event can have that header: it %s", invalid.Reason)
	}
	return nil
}
