package store_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func TestADeadLetterThatIsRetriedDuringAnEraseIsReported(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	db.Commit(testenv.Event("a", "42", "retried"), testenv.Event("b", "42", "dropped"))
	db.Exec("UPDATE outbox_events SET dead_at = now() WHERE event_type = 'retried'")
	// The retry comes while the pending events are being dropped, and so before the dead letters' turn.
	db.Exec(`CREATE FUNCTION retry() RETURNS trigger LANGUAGE plpgsql AS
		'BEGIN UPDATE outbox_events SET dead_at = NULL WHERE dead_at IS NOT NULL; RETURN NULL; END';
		CREATE TRIGGER retry AFTER INSERT ON outbox_history FOR EACH ROW EXECUTE FUNCTION retry()`)
	result, err := db.Store.Erase(t.Context(), store.EraseOptions{AggregateID: "42", DropOwed: true})
	require.NoError(t, err)
	require.Positive(t, result.Owed+result.Locked)
	require.EqualValues(t, 1, result.Dropped)
}

func TestAnEraseUnderTrafficEndsAndFreesTheKey(t *testing.T) {
	t.Parallel()
	db, broker := testenv.NewDatabase(t), &transcript{sent: map[string][]sentMessage{}}
	db.Commit(testenv.Event("t", "42", "dead"), testenv.Event("t", "42", "behind"))
	db.Exec(`UPDATE outbox_events SET dead_at = now() WHERE sequence = 1; INSERT INTO outbox_holds VALUES ('42', 't', 1, 'infinity')`)
	relay, err := forwarder.New(db.Store, transports.Wrap(broker), forwarder.Config{})
	require.NoError(t, err)
	testenv.Background(t, relay.Run)
	stopWriting := testenv.Background(t, func(ctx context.Context) (err error) {
		for err == nil && ctx.Err() == nil {
			_, err = db.Pool.Exec(context.WithoutCancel(ctx), `
				WITH later AS (INSERT INTO outbox_scheduled (deliver_at, aggregate_id, event_type, payload) VALUES (now() + '1 day', 'k', 'e', '1'))
				INSERT INTO outbox_events (aggregate_id, event_type, payload) VALUES ('k', 'e', '1')`)
		}
		return err
	})
	erase := func() store.EraseResult {
		result, err := db.Store.Erase(t.Context(), store.EraseOptions{AggregateID: "42"})
		require.NoError(t, err)
		return result
	}
	first := erase()
	require.Equal(t, []int64{1, 1}, []int64{first.Dead, first.Owed})
	testenv.WaitFor(t, "the event behind it to be delivered", func() bool { return erase().Owed == 0 })
	stopWriting()
	db.WaitUntilDrained()
	require.Equal(t, []string{"dead discarded", "behind published"},
		testenv.Column[string](db, "SELECT event_type || ' ' || status FROM outbox_log WHERE payload IS NULL ORDER BY sequence"))
}
