package sqlstore

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// outbox_parked has the messages that consumers have stored to handle later, in the order of its own sequence. A row there is
// waiting (due_at is set), a dead letter (dead_at) or discarded (discarded_at). While holds_key is true, the
// later messages of its key wait behind it.

// maxParkedTopicBytes is the width of the column, to which a lax MySQL would cut a longer topic.
const maxParkedTopicBytes = 1024

// parkedHeaders is stored as JSON pairs in base64, since a broker may deliver what is not text.
type parkedHeaders map[string]string

func (h parkedHeaders) encode() ([]byte, error) {
	pairs := make([][2][]byte, 0, len(h))
	for name, value := range h {
		pairs = append(pairs, [2][]byte{[]byte(name), []byte(value)})
	}
	return json.Marshal(pairs)
}

func (h *parkedHeaders) Scan(value any) error {
	encoded, _ := value.([]byte)
	var pairs [][2][]byte
	err := json.Unmarshal(encoded, &pairs)
	*h = parkedHeaders{}
	for _, pair := range pairs {
		(*h)[string(pair[0])] = string(pair[1])
	}
	return err
}

// failureValues returns SQL for the columns due_at, dead_at and holds_key after a handler's failure.
func (d *Driver) failureValues(failure driver.HandlerFailure) (dueAt, deadAt string, holdsKey bool) {
	if failure.Dead {
		return "NULL", d.now(), !failure.LetPass
	}
	return d.engine.Clock()(failure.RetryIn), "NULL", true
}

func (in *inbox) Park(ctx context.Context, msg driver.Message, failure *driver.HandlerFailure) (parked bool, _ error) {
	if len(msg.Topic) > maxParkedTopicBytes {
		return false, fmt.Errorf("outbox: an inbox on this database takes topics of up to %d bytes; use a shorter one",
			maxParkedTopicBytes)
	}
	if failure == nil {
		failure = &driver.HandlerFailure{}
	}
	headers, err := parkedHeaders(msg.Headers).encode()
	if err != nil {
		return false, err
	}
	// Two headers are also stored as text, for an operator to search by.
	searchable := func(header string) string { return retry.Sanitize(msg.Headers[header]) }
	err = in.db.Transact(ctx, func(c Conn) error {
		recorded, err := in.record(ctx, c, msg.ID)
		if parked = recorded > 0; err != nil || !parked {
			return err
		}
		dueAt, deadAt, holdsKey := in.db.failureValues(*failure)
		_, err = c.Change(ctx, fmt.Sprintf(`
			INSERT INTO outbox_parked (consumer, id, key_id, destination, created_at, due_at, dead_at, holds_key, attempts,
			    last_error, aggregate_id, event_type, headers, message_id, payload)
			VALUES (%s, %s, %s, %s, %s, %s, %s, %t, %d, ?, ?, ?, ?, %s, %[10]s)`,
			in.consumer, idLiteral(msg.ID), idLiteral(msg.Key), in.db.syntax.Text(msg.Topic), in.db.now(),
			dueAt, deadAt, holdsKey, failure.Attempts, bytesArgument),
			orNull(failure.Reason), searchable(outbox.HeaderAggregateID), searchable(outbox.HeaderEventType),
			headers, []byte(msg.UUID), msg.Payload)
		return err
	})
	return parked && err == nil, err
}

func (in *inbox) Fail(ctx context.Context, ref driver.MessageRef, failure driver.HandlerFailure) (stored bool, _ error) {
	err := in.db.Transact(ctx, func(c Conn) (err error) {
		var sequence int64
		stored, err = c.One(ctx, fmt.Sprintf("SELECT sequence FROM outbox_parked WHERE id = %s AND %s AND due_at IS NOT NULL %s",
			idLiteral(ref.ID), in.isOwn, in.db.syntax.ForUpdate), &sequence)
		if err != nil || !stored {
			return err
		}
		dueAt, deadAt, holdsKey := in.db.failureValues(failure)
		_, err = c.Change(ctx, fmt.Sprintf(
			"UPDATE outbox_parked SET due_at = %s, dead_at = %s, holds_key = %t, attempts = %d, last_error = ? "+
				"WHERE sequence = %d",
			dueAt, deadAt, holdsKey, failure.Attempts, sequence), orNull(failure.Reason))
		return err
	})
	return stored && err == nil, err
}

func (in *inbox) DueKeys(ctx context.Context, topic string) ([]uuid.UUID, error) {
	return read(ctx, in.db, func(c Conn) ([]uuid.UUID, error) {
		return Column[uuid.UUID](ctx, c, fmt.Sprintf(`
			SELECT p.key_id FROM (SELECT min(sequence) AS sequence %s GROUP BY consumer, destination, holds_key, key_id) AS firsts
			JOIN outbox_parked p ON p.sequence = firsts.sequence WHERE due_at <= %s ORDER BY due_at LIMIT %d`,
			in.holders(topic), in.db.now(), step))
	})
}

// isFirstAndDue returns the condition for a key's first parked message, if that is due.
func (in *inbox) isFirstAndDue(ref driver.MessageRef) string {
	return "sequence = (SELECT min(sequence) " + in.keyHolders(ref) + ") AND due_at <= " + in.db.now()
}

func (in *inbox) Next(ctx context.Context, topic string, key uuid.UUID) (*driver.Message, error) {
	msg := &driver.Message{MessageRef: driver.MessageRef{Topic: topic, Key: key}}
	query := "SELECT id, attempts, message_id, headers, payload FROM outbox_parked WHERE " + in.isFirstAndDue(msg.MessageRef)
	found, err := read(ctx, in.db, func(c Conn) (bool, error) {
		return c.One(ctx, query, &msg.ID, &msg.Attempts, textInto(&msg.UUID), (*parkedHeaders)(&msg.Headers), &msg.Payload)
	})
	if err != nil || !found {
		return nil, err
	}
	return msg, nil
}

// Unpark skips a row that another process has locked. If it waited, it would try the message again
// the moment that the other's handler failed, with no backoff.
func (in *inbox) Unpark(ctx context.Context, tx driver.Tx, ref driver.MessageRef) (bool, error) {
	var deleted int64
	err := in.db.inApplicationTx(tx, func(c Conn) (err error) {
		where := "id = " + idLiteral(ref.ID) + " AND " + in.isFirstAndDue(ref)
		// SQLite must get its write lock with the transaction's first statement. MySQL must lock only the one row,
		// and not the gaps beside it, where other messages are parked while the handler runs.
		if !in.db.Dialect().HasOneWriter {
			if where, err = in.lockParked(ctx, c, where); err != nil || where == "" {
				return err
			}
		}
		deleted, err = c.Change(ctx, "DELETE FROM outbox_parked WHERE "+where)
		return err
	})
	return deleted > 0, err
}

// lockParked locks the due message that meets a condition. It returns a condition on its primary
// key, or "" if it has locked none.
func (in *inbox) lockParked(ctx context.Context, c Conn, where string) (string, error) {
	var sequence int64
	found, err := c.One(ctx, "SELECT sequence FROM outbox_parked WHERE "+where, &sequence)
	if err != nil || !found {
		return "", err
	}
	byKey := "sequence = " + Number(sequence)
	found, err = c.One(ctx,
		"SELECT 1 FROM outbox_parked WHERE "+byKey+" AND due_at <= "+in.db.now()+" "+
			in.db.syntax.SkipLocked(parkedTable.name), new(int))
	if err != nil || !found {
		return "", err
	}
	return byKey, nil
}
