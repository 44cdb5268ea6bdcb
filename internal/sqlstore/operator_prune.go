package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// Prune deletes the history (published and discarded events) that is older than an age, and the GORM plugin's old receipts.
func (d *Driver) Prune(ctx context.Context, olderThan time.Duration) (int64, error) {
	now, err := d.Now(ctx)
	if err != nil {
		return 0, err
	}
	pruned, err := d.DeleteHistory(ctx, now.Add(-olderThan), nil)
	if err != nil {
		return pruned, err
	}
	return pruned, d.pruneReceipts(ctx)
}

// CountHistory counts the events that entered history before a time. The count is exact, not an estimate.
func (d *Driver) CountHistory(ctx context.Context, before time.Time) (int64, error) {
	return d.count(ctx, historyTable, "finished_at < "+TimeLiteral(before))
}

// DeleteHistory starts each step at the time where the last one ended, so that it does not walk again over
// the deleted rows which an old snapshot keeps.
func (d *Driver) DeleteHistory(ctx context.Context, before time.Time, export driver.Exporter) (total int64, _ error) {
	for from := (time.Time{}); ; {
		var keys []int64
		err := d.Use(ctx, func(c Conn) (err error) {
			query := fmt.Sprintf(`
				SELECT number, %s FROM outbox_history WHERE finished_at >= %s AND finished_at < %s ORDER BY finished_at LIMIT %d`,
				asText("finished_at"), TimeLiteral(from), TimeLiteral(before), step)
			if keys, err = Rows(ctx, c, query, func(key *int64) []any { return []any{key, timeInto(&from)} }); err != nil {
				return err
			}
			return d.exportRows(ctx, c, keys, export)
		})
		if err != nil || len(keys) == 0 {
			return total, err
		}
		deleted, err := d.changeFree(ctx, historyTable, keys, "TRUE", d.deleting(historyTable))
		if total += deleted; err != nil || deleted == 0 {
			return total, err
		}
	}
}

func (d *Driver) exportRows(ctx context.Context, c Conn, keys []int64, export driver.Exporter) error {
	if export == nil {
		return nil
	}
	err := d.eachStored(ctx, c, historyTable, keys, true, export.Write)
	if err == nil {
		err = export.Flush()
	}
	if err != nil {
		return fmt.Errorf("outbox: export failed, and what was not exported is kept: %w", err)
	}
	return nil
}
