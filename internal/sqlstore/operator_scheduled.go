package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// CountScheduled counts what CancelScheduled would remove.
func (d *Driver) CountScheduled(ctx context.Context, selection driver.Selection) (int64, error) {
	return d.count(ctx, scheduledTable, d.matching(scheduledRows, selection))
}

// CancelScheduled leaves alone what is scheduled after the call began, and what an open transaction is replacing or cancelling.
func (d *Driver) CancelScheduled(ctx context.Context, selection driver.Selection) (int64, error) {
	return d.changeInSteps(ctx, scheduledTable, d.matching(scheduledRows, selection), d.deleting(scheduledTable))
}

// BringForward moves both of each event's times back, so that its delay stays as it was. It serves tests, which have few events.
func (d *Driver) BringForward(ctx context.Context, by time.Duration) error {
	type times struct {
		number                 int64
		deliverAt, scheduledAt time.Time
	}
	return d.Transact(ctx, func(c Conn) error {
		events, err := Rows(ctx, c, "SELECT number, "+asText("deliver_at")+", "+asText("scheduled_at")+" FROM outbox_scheduled",
			func(t *times) []any { return []any{&t.number, timeInto(&t.deliverAt), timeInto(&t.scheduledAt)} })
		for i := 0; i < len(events) && err == nil; i++ {
			err = c.Exec(ctx, fmt.Sprintf("UPDATE outbox_scheduled SET deliver_at = %s, scheduled_at = %s WHERE number = %d",
				TimeLiteral(events[i].deliverAt.Add(-by)), TimeLiteral(events[i].scheduledAt.Add(-by)), events[i].number))
		}
		return err
	})
}
