package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// pruneStep is how many rows one transaction deletes.
	pruneStep        = 2000
	pruneStepTimeout = time.Minute
)

// Prune deletes the history (published and discarded events) that is older than an age, by the server's clock.
func (d *Driver) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	// A relay of one outbox ends if the schema does not suit it. One of many tenants goes on, and must leave this one alone.
	if d.isTenant {
		if err := d.CheckSchema(ctx); err != nil {
			return 0, err
		}
	}
	now, err := d.Now(ctx)
	if err != nil {
		return 0, err
	}
	return d.DeleteHistory(ctx, now.Add(-olderThan), nil)
}

// CountHistory counts the events that entered history before a time. The count is exact, not an estimate.
func (d *Driver) CountHistory(ctx context.Context, before time.Time) (count int64, err error) {
	err = d.transact(ctx,
		sqlOf("SELECT count(*) FROM public.outbox_history WHERE finished_at < $1::timestamptz", before).into(&count))
	return count, err
}

// expiredRows picks one step's rows of history, between the times $1 and $2.
var expiredRows = fmt.Sprintf(`FROM public.outbox_history WHERE finished_at >= $1::timestamptz AND finished_at < $2::timestamptz
	ORDER BY finished_at LIMIT %d FOR UPDATE SKIP LOCKED`, pruneStep)

// DeleteHistory names rows by their ctid, the place where each is stored, which saves a second index look-up.
func (d *Driver) DeleteHistory(ctx context.Context, before time.Time, export driver.Exporter) (int64, error) {
	return d.deleteInSteps(ctx, func(from time.Time) (_ statement, err error) {
		chosen := sqlOf("SELECT ctid "+expiredRows, from, before)
		if export != nil {
			chosen, err = d.exportStep(ctx, from, before, export)
		}
		return sqlOf(`
			WITH gone AS (DELETE FROM public.outbox_history WHERE ctid = ANY (ARRAY(`+chosen.sql+`)) RETURNING finished_at)
			SELECT count(*), max(finished_at) FROM gone`, chosen.args...), err
	})
}

// deleteInSteps runs the statements that nextStep returns, until one deletes nothing. Each must give
// the number of rows that it deleted, and the latest timestamp among them. The next step starts from
// that time, so that it does not walk again over the dead index entries which an old snapshot keeps.
//
// Only the statement has a time-out. nextStep may take any time, as an export of large payloads does.
func (d *Driver) deleteInSteps(ctx context.Context, nextStep func(from time.Time) (statement, error)) (total int64, _ error) {
	var from time.Time
	for {
		deletion, err := nextStep(from)
		if err != nil {
			return total, err
		}
		step, cancel := context.WithTimeout(ctx, pruneStepTimeout)
		var deleted int64
		var last pgtype.Timestamptz
		err = d.transact(step, indexesOnly, deletion.into(&deleted, &last))
		cancel()
		if err != nil || deleted == 0 {
			return total, err
		}
		total += deleted
		from = last.Time
	}
}

// exportStep exports one step's events, and returns a query for the ctids of the rows that may now be deleted.
func (d *Driver) exportStep(ctx context.Context, from, before time.Time, export driver.Exporter) (statement, error) {
	var places []pgtype.TID
	var ids []pgtype.UUID
	query := sqlOf("SELECT "+storedColumns(historyTable, true)+", ctid "+expiredRows, from, before)
	err := d.transact(ctx, indexesOnly, query.each(func(row pgx.Row) error {
		var place pgtype.TID
		event, err := scanStored(row, &place)
		if err != nil {
			return err
		}
		places = append(places, place)
		ids = append(ids, pgtype.UUID{Bytes: event.ID, Valid: true})
		return export.Write(event)
	}))
	if err == nil {
		err = export.Flush()
	}
	if err != nil {
		return statement{}, fmt.Errorf("outbox: export failed, and what was not exported is kept: %w", err)
	}
	// The id and the time are checked again. Another pruner may have deleted a row meanwhile, and a new row taken its place.
	return sqlOf(`
		SELECT ctid FROM public.outbox_history
		WHERE ctid = ANY ($1::tid[]) AND (id IN (SELECT unnest($2::uuid[])) AND finished_at < $3::timestamptz) IS TRUE
		FOR UPDATE SKIP LOCKED`, places, ids, before), nil
}
