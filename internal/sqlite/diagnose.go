package sqlite

import (
	"context"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/internal/support/examine"
)

// Diagnose runs the database checks of `outbox doctor`. SQLite does not say for how long a transaction has been open.
func (d *Driver) Diagnose(ctx context.Context, _ time.Duration) []finding.Finding {
	return d.RunChecks(ctx,
		sqlstore.Check{Name: "settings", Run: d.checkSettings}, sqlstore.Check{Name: "write lock", Run: d.checkWriteLock})
}

func (d *Driver) checkSettings(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	const check, full = examine.Check("settings"), 2
	cautions, err := d.engine.Cautions(ctx, c)
	if err != nil {
		return nil, err
	}
	findings := sqlstore.Warnings(check, cautions)
	s, err := readSettings(ctx, c)
	if !s.isInMemory() && s.synchronous < full {
		findings = append(findings,
			check.Warn("add _synchronous=FULL to the DSN, or for a pure-Go client _pragma=synchronous(FULL)",
				"synchronous is below FULL, so a power cut can undo a transaction whose event was published"))
	}
	return check.OrOK(findings, "WAL mode; this pool commits durably, and waits for the write lock"), err
}

func (d *Driver) checkWriteLock(ctx context.Context, c sqlstore.Conn) ([]finding.Finding, error) {
	const check, patience = examine.Check("write lock"), 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch err := d.engine.Transact(ctx, c, 0, func() error { return nil }); {
	case err == nil:
		return []finding.Finding{check.OK("it can be had")}, nil
	case ctx.Err() != nil:
		return []finding.Finding{check.Fail("end that transaction, which may be a handler's; `fuser` names the file's users",
			"a transaction has kept it for %s, and nothing else can be enqueued, acknowledged or handled", patience)}, nil
	default:
		return []finding.Finding{check.Fail("make the file and its folder writable", "%v", err)}, nil
	}
}
