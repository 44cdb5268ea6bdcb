package sqlstores

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

// newEnder creates the table orders, and returns a function that has the database roll
// a transaction back, while database/sql takes it to be open.
func newEnder(t *testing.T, db *databases.Database) func(*sql.Tx) {
	t.Helper()
	db.Exec("CREATE TABLE orders (id int PRIMARY KEY)")
	if db.Dialect == "mysql" {
		deadlock := db.NewDeadlock()
		return func(tx *sql.Tx) {
			deadlock(func(statement string) error {
				_, err := tx.ExecContext(t.Context(), statement)
				return err
			})
		}
	}
	return func(tx *sql.Tx) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, err := tx.ExecContext(ctx, `INSERT INTO orders WITH RECURSIVE d (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM d) SELECT max(n) FROM d`)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

func TestAnEventDoesNotOutliveARowThatTheDatabaseHasRolledBack(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		endBehindItsBack := newEnder(t, db)
		tx := db.Begin()
		_, err := tx.ExecContext(t.Context(), "INSERT INTO orders VALUES (1)")
		require.NoError(t, err)
		endBehindItsBack(tx)
		require.ErrorIs(t, db.Store.EnqueueSQL(t.Context(), tx, testenv.Event("t", "1", "e")), outbox.ErrNotTransaction)
		_, err = tx.ExecContext(t.Context(), "INSERT INTO orders VALUES (2)")
		require.ErrorIs(t, err, sql.ErrTxDone)
		require.Error(t, tx.Commit())
		require.Zero(t, db.Count("orders")+db.Count("outbox_events"))
	})
}

func TestARowCannotCommitAfterItsEnqueueWasCancelled(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		db.Exec("CREATE TABLE orders (id int PRIMARY KEY)")
		tx := db.Begin()
		_, err := tx.ExecContext(t.Context(), "INSERT INTO orders VALUES (1)")
		require.NoError(t, err)
		ended, end := context.WithCancel(t.Context())
		end()
		require.ErrorIs(t, db.Store.EnqueueSQL(ended, tx, testenv.Event("t", "1", "e")), context.Canceled)
		require.Error(t, tx.Commit())
		require.Zero(t, db.Count("orders"))
	})
}

func TestATransactionThatCannotBeRolledBackIsRefused(t *testing.T) {
	on(t, sqlites[:1], func(t *testing.T, db *databases.Database) {
		err := db.Store.EnqueueSQL(t.Context(), struct{ store.SQLTx }{db.Begin()}, testenv.Event("t", "1", "e"))
		require.ErrorIs(t, err, outbox.ErrNotTransaction)
		require.ErrorContains(t, err, "Rollback")
	})
}

func TestAHandlerThatIgnoresTheEndOfItsTransactionHasNotHandledItsMessage(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		endBehindItsBack := newEnder(t, db)
		in, err := inbox.NewSQL(db.Store, db.DB, inbox.Config{Consumer: "c"})
		require.NoError(t, err)
		handled, err := in.Once(t.Context(), "id", func(tx *sql.Tx) error {
			endBehindItsBack(tx)
			return nil
		})
		require.ErrorIs(t, err, outbox.ErrNotTransaction)
		require.False(t, handled)
		handled, err = in.Once(t.Context(), "id", func(*sql.Tx) error { return nil })
		require.NoError(t, err)
		require.True(t, handled)
	})
}

// Under REPEATABLE READ, a DELETE of a name that does not exist would lock the gap in which the neighbours belong.
func TestSchedulingAndCancellingNeighbouringNamesNeverWaits(t *testing.T) {
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		for round := range 2 {
			open := []*sql.Tx{db.Begin(), db.Begin(), db.Begin()}
			for i, tx := range open {
				inTime, err := db.Store.CancelSQL(t.Context(), tx, fmt.Sprint("order-", i))
				require.NoError(t, err)
				require.Equal(t, round == 1, inTime)
			}
			for i, tx := range open {
				event := testenv.Event("t", "1", "e")
				event.Schedule = outbox.Schedule{After: time.Hour, Name: fmt.Sprint("order-", i)}
				require.NoError(t, db.Store.EnqueueSQL(t.Context(), tx, event))
			}
			for _, tx := range open {
				require.NoError(t, tx.Commit())
			}
			require.Equal(t, 3, db.Count("outbox_scheduled"))
		}
	})
}

func TestPlainSQLTakesTheSameKeyLocks(t *testing.T) {
	on(t, mysqls, func(t *testing.T, db *databases.Database) {
		require.NoError(t, db.NewStore(store.Config{LockKeys: true}).EnqueueSQL(t.Context(), db.Begin(), testenv.Event("t", "주문", "e")))
		for key, isFree := range map[string]int{"주문": 0, "other": 1} {
			require.Len(t, db.Strings("SELECT slot FROM outbox_key_locks WHERE slot = CRC32('"+key+"') % 1024 FOR UPDATE SKIP LOCKED"), isFree)
		}
	})
}

func TestAReceiptIsFoundPastAnOlderSnapshotAndPrunedInTheEnd(t *testing.T) {
	on(t, all, func(t *testing.T, db *databases.Database) {
		d := driver.Of(db.Store)
		var asking *sql.Tx
		if db.Dialect == "mysql" {
			asking = db.Begin()
			require.NoError(t, asking.QueryRowContext(t.Context(), "SELECT count(*) FROM outbox_receipts").Scan(new(int)))
		}
		var receipt string
		for range 2 {
			tx := db.Begin()
			var err error
			receipt, err = d.EnqueueWithReceipt(t.Context(), tx, []outbox.Event{testenv.Event("t", "1", "e")}, false)
			require.NoError(t, errors.Join(err, tx.Commit()))
		}
		if asking == nil {
			asking = db.Begin()
		}
		outcome, err := d.Outcome(t.Context(), asking, receipt)
		require.NoError(t, errors.Join(err, asking.Commit()))
		require.Equal(t, driver.Committed, outcome)

		ids := db.Strings("SELECT id FROM outbox_receipts ORDER BY id")
		db.Exec("UPDATE outbox_receipts SET written_at = '2001-01-01 00:00:00' WHERE id = '" + ids[0] + "'")
		_, err = d.Prune(t.Context(), time.Second)
		require.NoError(t, err)
		require.Equal(t, ids[1:], db.Strings("SELECT id FROM outbox_receipts"))

		old := regexp.MustCompile(`"IssuedAt":"\d{4}`).ReplaceAllString(strings.Replace(receipt, ids[1], ids[0], 1), `"IssuedAt":"2001`)
		outcome, err = d.Outcome(t.Context(), db.Begin(), old)
		require.NoError(t, err)
		require.Equal(t, driver.Unknown, outcome, "a row that may have been pruned is no sign of a rollback")
	})
}
