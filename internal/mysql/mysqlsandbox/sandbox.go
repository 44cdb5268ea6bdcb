// Package mysqlsandbox implements the interfaces of package sandbox for MySQL and MariaDB, and those interfaces document
// its methods. A sandbox is a set of tables with a prefix of its own, so an account needs no more than its one database.
package mysqlsandbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	client "github.com/go-sql-driver/mysql"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/mysql/mysqlpool"
	"github.com/outbox/outbox/internal/sqlstore/sqlsandbox"
	"github.com/outbox/outbox/store/mysql"
)

// Provider makes sandboxes in one database.
type Provider struct{ Config *client.Config }

// Describe implements [sandbox.Provider].
func (p Provider) Describe(ctx context.Context) (string, error) {
	db, err := mysqlpool.Open(p.Config)
	if err != nil {
		return "", err
	}
	defer db.Close()
	var version, flush, binaryLog string
	err = db.QueryRowContext(ctx, `
		SELECT VERSION(), @@innodb_flush_log_at_trx_commit,
		       IF(@@log_bin, CONCAT('sync_binlog ', @@sync_binlog), 'no binary log')`).
		Scan(&version, &flush, &binaryLog)
	product := "MySQL"
	if strings.Contains(version, "MariaDB") {
		product = "MariaDB"
	}
	version, _, _ = strings.Cut(version, "-")
	return fmt.Sprintf("%s %s, innodb_flush_log_at_trx_commit %s, %s", product, version, flush, binaryLog), err
}

// NewSandbox implements [sandbox.Provider].
func (p Provider) NewSandbox(name string) (sandbox.Sandbox, error) {
	shared, err := sqlsandbox.New(sqlsandbox.Database{
		Open: func(dial sandbox.Dial) (*sql.DB, error) {
			config := p.Config.Clone()
			config.DialFunc = dial
			return mysqlpool.Open(config)
		},
		NewStore: mysql.New, Now: "UTC_TIMESTAMP(6)", GeneratedKey: "BIGINT AUTO_INCREMENT PRIMARY KEY", ForUpdate: "FOR UPDATE",
	}, name)
	if err != nil {
		return nil, err
	}
	return &Sandbox{Sandbox: shared}, nil
}

// Sandbox is an outbox with a table prefix of its own.
type Sandbox struct {
	*sqlsandbox.Sandbox
	// watchedRun is what PrimaryID gave when WatchForCrash was last called.
	watchedRun atomic.Pointer[string]
}

// Drop implements [sandbox.Sandbox].
func (s *Sandbox) Drop(ctx context.Context) error {
	defer s.Own.Close()
	s.Reset() // The pool's connections are dead if the server has been restarted.
	drops, err := sqlsandbox.Column[string](ctx, s.Sandbox, `
		SELECT CONCAT('DROP ', IF(table_type = 'VIEW', 'VIEW ', 'TABLE '), table_name) FROM information_schema.tables
		WHERE table_schema = DATABASE() AND INSTR(table_name, 'sandbox_') = 1`)
	if err == nil {
		err = s.Exec(ctx, drops...)
	}
	if err != nil {
		return fmt.Errorf("drop the tables and views %s* by hand: %w", s.Prefix, err)
	}
	return nil
}

// WithAcknowledgementsBlocked implements [sandbox.Faults]. A relay acknowledges events by moving their rows
// into the history table, so a lock on that table blocks it.
func (s *Sandbox) WithAcknowledgementsBlocked(ctx context.Context, during func() error) error {
	conn, err := s.Own.DB().Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, s.Qualify("LOCK TABLES sandbox_history READ")); err != nil {
		return err
	}
	err = during()
	_, unlockErr := conn.ExecContext(context.WithoutCancel(ctx), "UNLOCK TABLES")
	return errors.Join(err, unlockErr)
}

// blockedAcknowledgements lists connections. Any account sees its own.
func (s *Sandbox) blockedAcknowledgements(ctx context.Context) ([]int64, error) {
	return sqlsandbox.Column[int64](ctx, s.Sandbox, `
		SELECT id FROM information_schema.processlist
		WHERE state LIKE 'Waiting for table%' AND INSTR(info, 'INSERT INTO sandbox_history') > 0 AND id <> CONNECTION_ID()`)
}

// CountBlockedAcknowledgements implements [sandbox.Faults].
func (s *Sandbox) CountBlockedAcknowledgements(ctx context.Context) (int, error) {
	blocked, err := s.blockedAcknowledgements(ctx)
	return len(blocked), err
}

// AbortBlockedAcknowledgements implements [sandbox.Faults].
func (s *Sandbox) AbortBlockedAcknowledgements(ctx context.Context) (int, error) {
	blocked, err := s.blockedAcknowledgements(ctx)
	for _, connection := range blocked {
		_ = s.Exec(ctx, fmt.Sprint("KILL ", connection)) // It may have ended meanwhile. If not, the next call finds it again.
	}
	return len(blocked), err
}

// PrimaryID implements [sandbox.Faults]. The upper bits of UUID_SHORT() are the server's id and its start time.
func (s *Sandbox) PrimaryID(ctx context.Context) (id string, err error) {
	err = s.Own.DB().QueryRowContext(ctx, "SELECT UUID_SHORT() >> 24").Scan(&id)
	return id, err
}

// WatchForCrash implements [sandbox.Faults].
func (s *Sandbox) WatchForCrash(ctx context.Context) error {
	run, err := s.PrimaryID(ctx)
	s.watchedRun.Store(&run)
	return err
}

// HasCrashed implements [sandbox.Faults]. A client cannot tell a crash from a clean restart, so both count.
func (s *Sandbox) HasCrashed(ctx context.Context) (bool, error) {
	run, err := s.PrimaryID(ctx)
	return err == nil && run != *s.watchedRun.Load(), err
}
