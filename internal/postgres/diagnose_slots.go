package postgres

import (
	"context"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// checkSlots looks at the whole server, since all its databases share one log and one disk.
func (d *Driver) checkSlots(ctx context.Context) ([]finding.Finding, error) {
	const check, muchLag = examine.Check("slots"), 2 << 30
	type slot struct {
		name         string
		active, lost bool
		lagBytes     int64
	}
	var slots []slot
	err := d.transact(ctx, sqlOf(`
		SELECT slot_name::text, active, wal_status IS NOT DISTINCT FROM 'lost', `+slotLag+`
		FROM pg_replication_slots ORDER BY 1`).
		each(collect(&slots, func(s *slot) []any { return []any{&s.name, &s.active, &s.lost, &s.lagBytes} })))
	var findings []finding.Finding
	for _, s := range slots {
		// A slot's name has only letters, digits and underscores, so it needs no escaping.
		drop := "SELECT pg_drop_replication_slot('" + s.name + "')"
		switch {
		case s.lost:
			findings = append(findings, check.Warn("run "+drop, "the slot %s has lost its WAL, and cannot be read again", s.name))
		case !s.active:
			report := check.Warn
			if s.lagBytes > muchLag {
				report = check.Fail
			}
			findings = append(findings, report("start its reader or, if it is abandoned, run "+drop,
				"nobody reads the slot %s, which holds %d MiB of WAL and will fill the disk", s.name, s.lagBytes>>20))
		case s.lagBytes > muchLag:
			findings = append(findings, check.Warn(
				"end old transactions, and see why its reader lags; max_slot_wal_keep_size caps it",
				"the slot %s holds %d MiB of WAL", s.name, s.lagBytes>>20))
		}
	}
	return check.OrOK(findings, "%d replication slots; none is abandoned or far behind", len(slots)), err
}
