package store

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// PruneOptions say what [Store.Prune] deletes.
type PruneOptions struct {
	// OlderThan is the age, since publication or discard, past which an event is deleted from history,
	// the record of published and discarded events. It must be positive.
	OlderThan time.Duration
	// Export, if set, gets each event as a line of JSON before it is deleted. If it has a Sync method, as a file does, Sync is
	// also called before the deletion. After an interruption, the next export may repeat the last lines of this one.
	Export io.Writer
	// DryRun counts the old events, and neither exports nor deletes them.
	DryRun bool
}

// PruneResult is what [Store.Prune] did.
type PruneResult struct {
	// Cutoff is the database's time at the start of the call, less OlderThan.
	Cutoff time.Time `json:"cutoff"`
	Pruned int64     `json:"pruned"`
	// Remaining counts what is older than Cutoff and still there: all of it in a dry
	// run, and otherwise the rows that another transaction had locked.
	Remaining int64 `json:"remaining"`
}

// Prune deletes old history in short steps that make no writer wait. It never touches pending events
// or dead letters. Relays (running forwarders) also prune in this way by themselves.
func (s *Store) Prune(ctx context.Context, options PruneOptions) (result PruneResult, err error) {
	if options.OlderThan <= 0 {
		return result, errors.New("outbox: the age to prune at must be more than 0")
	}
	selection, err := s.resolve(ctx, Filter{OlderThan: options.OlderThan})
	if err != nil {
		return result, err
	}
	result.Cutoff = selection.Until.UTC()
	if !options.DryRun {
		if result.Pruned, err = s.db.DeleteHistory(ctx, result.Cutoff, exportTo(options.Export)); err != nil {
			return result, err
		}
	}
	result.Remaining, err = s.db.CountHistory(ctx, result.Cutoff)
	return result, err
}

// exportTo returns an exporter that writes lines of JSON, or nil if out is nil.
func exportTo(out io.Writer) driver.Exporter {
	if out == nil {
		return nil
	}
	buffered := bufio.NewWriter(out)
	encoder := json.NewEncoder(buffered)
	encoder.SetEscapeHTML(false)
	return jsonLines{out, buffered, encoder}
}

type jsonLines struct {
	out      io.Writer
	buffered *bufio.Writer
	encoder  *json.Encoder
}

func (j jsonLines) Write(event driver.StoredEvent) error { return j.encoder.Encode(storedEvent(event)) }

func (j jsonLines) Flush() error {
	if err := j.buffered.Flush(); err != nil {
		return err
	}
	if file, canSync := j.out.(interface{ Sync() error }); canSync {
		return file.Sync()
	}
	return nil
}
