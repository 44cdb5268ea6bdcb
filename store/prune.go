package store

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// pruneStep is how many events one transaction deletes.
	pruneStep        = 2000
	pruneStepTimeout = time.Minute
)

// PruneOptions say what [Store.Prune] deletes.
type PruneOptions struct {
	// OlderThan is the age, since publication or discard, past which history goes.
	// It must be positive.
	OlderThan time.Duration
	// Export, if set, gets each event as a line of JSON before it is deleted. If it
	// has a Sync method, as a file does, that is called first too. After an
	// interruption, the next export may repeat the last lines.
	Export io.Writer
	// DryRun only counts.
	DryRun bool
}

// PruneResult is what [Store.Prune] did.
type PruneResult struct {
	// Cutoff is the database's time, less OlderThan, when it began.
	Cutoff time.Time `json:"cutoff"`
	Pruned int64     `json:"pruned"`
	// Remaining counts what is older than Cutoff and still there: all of it in a dry
	// run, and otherwise the rows that another transaction had locked.
	Remaining int64 `json:"remaining"`
}

// Prune deletes old history in short steps that make no writer wait. It never
// touches pending events or dead letters. Relays do the same by themselves.
func (s *Store) Prune(ctx context.Context, options PruneOptions) (result PruneResult, err error) {
	if options.OlderThan <= 0 {
		return result, errors.New("outbox: the age to prune at must be more than 0")
	}
	filter, err := s.resolve(ctx, Filter{OlderThan: options.OlderThan})
	if err != nil {
		return result, err
	}
	result.Cutoff = filter.Until.UTC()
	if !options.DryRun {
		if result.Pruned, err = s.pruneBefore(ctx, result.Cutoff, options.Export); err != nil {
			return result, err
		}
	}
	err = s.transact(ctx, sqlOf("SELECT count(*) FROM public.outbox_history WHERE finished_at < $1::timestamptz", result.Cutoff).into(&result.Remaining))
	return result, err
}

// expiredRows picks one step's rows. Going on from the last step's time, $1, avoids
// walking again over dead index entries that an old snapshot keeps.
var expiredRows = fmt.Sprintf(`FROM public.outbox_history WHERE finished_at >= $1::timestamptz AND finished_at < $2::timestamptz
	ORDER BY finished_at LIMIT %d FOR UPDATE SKIP LOCKED`, pruneStep)

func (s *Store) pruneBefore(ctx context.Context, cutoff time.Time, export io.Writer) (int64, error) {
	return s.deleteInSteps(ctx, func(from time.Time) (_ statement, err error) {
		chosen := sqlOf("SELECT ctid "+expiredRows, from, cutoff)
		if export != nil {
			chosen, err = s.export(ctx, from, cutoff, export) // Large payloads may take any time.
		}
		return sqlOf(`
			WITH gone AS (DELETE FROM public.outbox_history WHERE ctid = ANY (ARRAY(`+chosen.sql+`)) RETURNING finished_at)
			SELECT count(*), max(finished_at) FROM gone`, chosen.args...), err
	})
}

// deleteInSteps runs statements that each return how many rows went and the time of the last, until none goes.
func (s *Store) deleteInSteps(ctx context.Context, next func(from time.Time) (statement, error)) (total int64, _ error) {
	for from := (time.Time{}); ; {
		deletion, err := next(from)
		if err != nil {
			return total, err
		}
		step, cancel := context.WithTimeout(ctx, pruneStepTimeout)
		var deleted int64
		var last pgtype.Timestamptz
		err = s.transact(step, indexesOnly, deletion.into(&deleted, &last))
		cancel()
		if err != nil || deleted == 0 {
			return total, err
		}
		total, from = total+deleted, last.Time
	}
}

// export writes one step's events out, and returns a query for the rows that may now be deleted.
func (s *Store) export(ctx context.Context, from, cutoff time.Time, out io.Writer) (statement, error) {
	buffered := bufio.NewWriter(out)
	encoder := json.NewEncoder(buffered)
	encoder.SetEscapeHTML(false)
	var places []pgtype.TID
	var ids []pgtype.UUID
	err := s.transact(ctx, indexesOnly, sqlOf("SELECT "+storedColumns(historyTable, true)+", ctid "+expiredRows, from, cutoff).each(func(row pgx.Row) error {
		var place pgtype.TID
		event, err := scanStored(row, &place)
		if err != nil {
			return err
		}
		places, ids = append(places, place), append(ids, pgtype.UUID{Bytes: event.ID, Valid: true})
		return encoder.Encode(event)
	}))
	if err == nil {
		err = buffered.Flush()
	}
	if file, ok := out.(interface{ Sync() error }); ok && err == nil {
		err = file.Sync()
	}
	if err != nil {
		return statement{}, fmt.Errorf("outbox: export failed, and what was not exported is kept: %w", err)
	}
	// Another cleaner may have freed a place meanwhile, and a new row taken it.
	return sqlOf(`SELECT ctid FROM public.outbox_history WHERE ctid = ANY ($1::tid[])
		AND (id IN (SELECT unnest($2::uuid[])) AND finished_at < $3::timestamptz) IS TRUE FOR UPDATE SKIP LOCKED`, places, ids, cutoff), nil
}
