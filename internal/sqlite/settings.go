package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/sqlstore"
	"github.com/outbox/outbox/internal/support/examine"
)

// This file checks the settings of the application's connections, for a relay's log and for the doctor.

// settings is what a connection says of itself.
type settings struct {
	version, file, encoding, journalMode string
	busyTimeout, synchronous             int
}

func readSettings(ctx context.Context, c sqlstore.Conn) (s settings, _ error) {
	_, err := c.One(ctx, `
		SELECT sqlite_version(), file, encoding, journal_mode, timeout, synchronous
		FROM pragma_database_list, pragma_encoding, pragma_journal_mode, pragma_busy_timeout, pragma_synchronous
		WHERE name = 'main'`, &s.version, &s.file, &s.encoding, &s.journalMode, &s.busyTimeout, &s.synchronous)
	return s, err
}

func (s settings) isInMemory() bool { return s.file == "" }

func (e engine) CheckConnection(ctx context.Context, c sqlstore.Conn) error {
	s, err := readSettings(ctx, c)
	number := make([]int, 2)
	_, _ = fmt.Sscanf(s.version, "%d.%d", &number[0], &number[1]) // What cannot be read counts as 0.
	var problem string
	switch {
	case err != nil:
		return err
	case slices.Compare(number, []int{3, 38}) < 0:
		problem = fmt.Sprintf("SQLite's version is %s; upgrade its Go client to one with 3.38 or later", s.version)
	case s.encoding != "UTF-8":
		problem = fmt.Sprintf("the database's encoding is %s; use one in UTF-8", s.encoding)
	case s.isInMemory() && e.db.Stats().MaxOpenConnections != 1:
		problem = "connections to a database in memory cannot work side by side; call SetMaxOpenConns(1) on the pool, or use a file"
	default:
		return nil
	}
	return fmt.Errorf("outbox: %s: %w", problem, errors.ErrUnsupported)
}

func (e engine) Cautions(ctx context.Context, c sqlstore.Conn) (cautions []sqlstore.Caution, _ error) {
	s, err := readSettings(ctx, c)
	if err != nil || s.isInMemory() {
		return nil, err
	}
	if s.journalMode != "wal" {
		cautions = append(cautions, sqlstore.Caution{
			Summary: "the journal mode is " + s.journalMode + ", so reads and writes wait for each other",
			Cure:    "run `outbox migrate` or call Migrate, and set no other journal mode in the DSN",
		})
	}
	if s.busyTimeout == 0 {
		cautions = append(cautions, sqlstore.Caution{
			Summary: "there is no busy timeout, so a write fails whenever the relay is writing",
			Cure:    "add _busy_timeout=5000 to the DSN, or for a pure-Go client _pragma=busy_timeout(5000)",
		})
	}
	isImmediate, err := beginsImmediately(ctx, c)
	if !isImmediate && e.db.Stats().MaxOpenConnections != 1 {
		cautions = append(cautions, sqlstore.Caution{
			Summary: "a transaction that reads and then writes fails if the relay has written in between",
			Cure:    "add _txlock=immediate to the DSN",
		})
	}
	return cautions, err
}

// beginsImmediately reports whether the client's transactions take the write lock as they begin. It finds
// that out by beginning one while the connection is forbidden to write.
func beginsImmediately(ctx context.Context, c sqlstore.Conn) (bool, error) {
	ctx = context.WithoutCancel(ctx) // Nothing here waits.
	if wasForbidden, err := sqlstore.Value[bool](ctx, c, "PRAGMA query_only"); err != nil || wasForbidden {
		return true, err
	}
	if err := c.Exec(ctx, "PRAGMA query_only = ON"); err != nil {
		return false, err
	}
	refusal := c.BeginAndRollBack(ctx)
	err := c.Exec(ctx, "PRAGMA query_only = OFF")
	if err != nil {
		c.Discard()
	}
	return refusal != nil, err
}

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
		findings = append(findings, check.Warn("add _synchronous=FULL to the DSN, or for a pure-Go client _pragma=synchronous(FULL)",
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
