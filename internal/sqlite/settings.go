package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox/outbox/internal/sqlstore"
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
		problem = "connections to a database in memory cannot work side by side; " +
			"call SetMaxOpenConns(1) on the pool, or use a file"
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
