package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
)

// A receipt lets the GORM plugin ask later whether the events that it enqueued were committed. Neither database remembers
// how a transaction ended, so the transaction also inserts a row into outbox_receipts, which shares the events' fate.

// receiptsKept is how long relays leave a receipt's row. One that is missing counts as rolled back for only half
// of that time, since the application's clock measures the age and the database's decides the pruning.
const receiptsKept = 24 * time.Hour

// receipt is what the plugin keeps, as JSON.
type receipt struct {
	ID       uuid.UUID
	IssuedAt time.Time
	// Tx is the address of the *sql.Tx that wrote the row, or empty if that was hidden in a wrapper.
	Tx string
}

// addressOf tells one open transaction from another, without keeping either in memory.
func addressOf(tx driver.QueryTx) string {
	if plain, isPlain := tx.(*sql.Tx); isPlain {
		return fmt.Sprintf("%p", plain)
	}
	return ""
}

func (d *Driver) receiptRow(id uuid.UUID) string {
	return fmt.Sprintf(" INTO outbox_receipts (id, written_at) VALUES (%s, %s)", idLiteral(id), d.now())
}

// EnqueueWithReceipt inserts the events, and then the receipt's row.
func (d *Driver) EnqueueWithReceipt(
	ctx context.Context, tx driver.QueryTx, events []outbox.Event, skipPending bool,
) (string, error) {
	var encoded []byte
	err := d.inOpenTx(ctx, tx, func(c Conn) error {
		inserted, err := d.insertEvents(ctx, c, events, skipPending)
		if err != nil || inserted == 0 {
			return err
		}
		issued := receipt{IssuedAt: time.Now(), Tx: addressOf(tx)}
		if issued.ID, err = uuid.NewV7(); err != nil {
			return err
		}
		if encoded, err = json.Marshal(issued); err != nil {
			return err
		}
		return c.Exec(ctx, "INSERT"+d.receiptRow(issued.ID))
	})
	if err != nil {
		return "", d.explainEnqueue(err)
	}
	return string(encoded), nil
}

// Outcome looks for the receipt's row by trying to insert it. On MySQL a plain read would miss a row that is newer than
// the transaction's snapshot, and a locking read of a missing row would keep other writers from inserting theirs.
func (d *Driver) Outcome(ctx context.Context, tx driver.QueryTx, encoded string) (outcome driver.Outcome, _ error) {
	var issued receipt
	if err := json.Unmarshal([]byte(encoded), &issued); err != nil {
		return driver.Unknown, nil //nolint:nilerr // The model was last written to another kind of database.
	}
	err := d.inApplicationTx(tx, func(c Conn) error {
		wasMissing, err := c.Change(ctx, d.syntax.InsertIgnore+d.receiptRow(issued.ID))
		if err != nil {
			return err
		}
		if wasMissing == 0 {
			// In doubt the answer is InProgress. That only makes the plugin ask again, where a wrong Committed would lose events.
			outcome = driver.InProgress
			if asking := addressOf(tx); issued.Tx != "" && asking != "" && asking != issued.Tx {
				outcome = driver.Committed
			}
			return nil
		}
		if outcome = driver.RolledBack; time.Since(issued.IssuedAt) > receiptsKept/2 {
			outcome = driver.Unknown
		}
		return c.Exec(ctx, "DELETE FROM outbox_receipts WHERE id = "+idLiteral(issued.ID))
	})
	return outcome, err
}

// pruneReceipts deletes old rows. Ids rise with time, so it needs no index on the time, and stops where too few are old.
func (d *Driver) pruneReceipts(ctx context.Context) error {
	for after := "''"; ; {
		old, err := read(ctx, d, func(c Conn) ([]string, error) {
			return Column[string](ctx, c, fmt.Sprintf(`
				SELECT id FROM (SELECT id, written_at FROM outbox_receipts WHERE id > %s ORDER BY id LIMIT %d) AS earliest
				WHERE written_at < %s ORDER BY id`, after, step, d.engine.Clock()(-receiptsKept)))
		})
		if err != nil || len(old) == 0 {
			return err
		}
		deletion := d.engine.DeleteByText("outbox_receipts", "id", old)
		if err := d.Transact(ctx, func(c Conn) error { return c.Exec(ctx, deletion) }); err != nil {
			return err
		}
		after = d.syntax.Text(old[len(old)-1])
	}
}
