package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

func (r inner) Receipts() driver.Receipts { return receipts(r) }

type receipts struct{ store *Store }

// A row's xmin is the id of the savepoint that wrote it, cut to 32 bits.
const receiptSQL = ` RETURNING xmin)
	SELECT json_build_object('xid', top + ((added.xmin::text::bigint - top) & 4294967295), 'backend', pg_backend_pid(),
	    'at', clock_timestamp(), 'server', pg_postmaster_start_time())::text
	FROM added, (SELECT pg_current_xact_id()::text::bigint AS top) AS current LIMIT 1`

func (r receipts) EnqueueWithReceipt(ctx context.Context, tx driver.QueryTx, events []outbox.Event, again bool) (receipt string, err error) {
	err = r.store.enqueue(ctx, events, func(insert string, args []any) error {
		if again {
			insert += " ON CONFLICT DO NOTHING"
		}
		if err := tx.QueryRowContext(ctx, "WITH added AS ("+insert+receiptSQL, args...).Scan(&receipt); !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		return nil
	})
	return receipt, err
}

// After a crash or a failover another transaction may have the same id. A connection
// that has lasted since the enqueue rules that out, and so do statistics, which a crash resets.
const fateSQL = `
	SELECT coalesce(CASE WHEN r.server = pg_postmaster_start_time() AND (
	        r.backend = pg_backend_pid() OR EXISTS (SELECT FROM pg_stat_get_activity(NULL) a WHERE a.pid = r.backend OR a.backend_start < r.at)
	        OR pg_stat_get_bgwriter_stat_reset_time() < r.at)
	    THEN pg_xact_status(r.xid::xid8) END, 'unknown')
	FROM json_to_record($1::text::json) AS r(xid text, backend integer, at timestamptz, server timestamptz)`

func (receipts) Outcome(ctx context.Context, tx driver.QueryTx, receipt string) (fate driver.Outcome, err error) {
	err = tx.QueryRowContext(ctx, fateSQL, receipt).Scan(&fate)
	return fate, err
}

func (receipts) Abort(ctx context.Context, tx driver.QueryTx) {
	// It is meant to fail, and must reach the server even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spoilTimeout)
	defer cancel()
	_, _ = tx.ExecContext(ctx, `SELECT 'a row was written without its outbox events'::text::boolean`)
}

const spoilTimeout = 10 * time.Second
