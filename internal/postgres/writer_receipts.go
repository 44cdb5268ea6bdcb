package postgres

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// A receipt lets the GORM plugin ask later whether the events that it enqueued were committed. It is JSON,
// such as {"xid": 9041, "backend": 312, "at": "...", "server": "..."}. PostgreSQL remembers how each
// transaction id ended, so no table is needed. The other fields show whether the id still means
// the same transaction, since a crash or a failover can hand it out again.

// receiptSQL follows "WITH added AS (INSERT ...". A row's xmin is the id of the savepoint that wrote
// it, so going back to that savepoint counts as a rollback. An xmin has only the low 32 bits of the
// id, and the top-level transaction's id supplies the rest.
const receiptSQL = ` RETURNING xmin)
	SELECT json_build_object('xid', top + ((added.xmin::text::bigint - top) & 4294967295), 'backend', pg_backend_pid(),
	    'at', clock_timestamp(), 'server', pg_postmaster_start_time())::text
	FROM added, (SELECT pg_current_xact_id()::text::bigint AS top) AS current LIMIT 1`

// EnqueueWithReceipt takes the receipt in a statement that inserts events. If there are two, either will do.
func (d *Driver) EnqueueWithReceipt(
	ctx context.Context, tx driver.QueryTx, events []outbox.Event, skipPending bool,
) (receipt string, _ error) {
	statements, err := d.inserts.build(ctx, events, skipPending)
	if err != nil {
		return "", err
	}
	for _, insert := range statements {
		err := tx.QueryRowContext(ctx, "WITH added AS ("+insert.sql+receiptSQL, insert.args...).Scan(&receipt)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return "", d.explainInsert(err)
		}
	}
	return receipt, nil
}

// outcomeSQL trusts the receipt $1 only if the server has neither restarted nor crashed since. A crash ends every
// connection and resets the statistics, so there has been no crash if a connection, or the last reset of the statistics,
// dates from before the receipt. The answers of pg_xact_status are spelled as the values of [driver.Outcome] are.
const outcomeSQL = `
	SELECT coalesce(CASE WHEN r.server = pg_postmaster_start_time() AND (
	        r.backend = pg_backend_pid()
	        OR EXISTS (SELECT FROM pg_stat_get_activity(NULL) a WHERE a.pid = r.backend OR a.backend_start < r.at)
	        OR pg_stat_get_bgwriter_stat_reset_time() < r.at)
	    THEN pg_xact_status(r.xid::xid8) END, 'unknown')
	FROM json_to_record($1::text::json) AS r(xid text, backend integer, at timestamptz, server timestamptz)`

// Outcome asks the server how the receipt's transaction id ended.
func (*Driver) Outcome(ctx context.Context, tx driver.QueryTx, receipt string) (outcome driver.Outcome, err error) {
	err = tx.QueryRowContext(ctx, outcomeSQL, receipt).Scan(&outcome)
	return outcome, err
}

const abortTimeout = 10 * time.Second

// Abort runs a statement that fails, after which PostgreSQL refuses to commit. The server's log shows its text.
func (*Driver) Abort(ctx context.Context, tx driver.QueryTx) {
	// The statement must reach the server even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	_, _ = tx.ExecContext(ctx, `SELECT 'a row was written without its outbox events'::text::boolean`)
}
