package inbox_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

var errFailed = errors.New("it failed")

func TestTwoCopiesAtOnceToEachOfTwoConsumersTakeEffectOncePerConsumer(t *testing.T) {
	r, msg := newRig(t), labelled("k", "")
	release := make(chan struct{})
	var copies sync.WaitGroup
	for _, consumer := range []string{"billing", "billing", "inventory", "inventory"} {
		box := r.inbox(inbox.Config{Consumer: consumer})
		f, _ := consume(t, box, func(ctx context.Context, tx pgx.Tx, got *message.Message) error {
			if got.UUID != msg.UUID {
				return nil
			}
			select {
			case <-release:
			case <-ctx.Done():
			}
			_, err := tx.Exec(ctx, effectSQL, consumer)
			return err
		})
		// A subscription marks its first messages as in hand, which would keep the second copy from reaching the record.
		for range 20 {
			f.send(t, labelled("other", ""))
		}
		copies.Go(func() { f.send(t, msg, msg) })
	}
	r.WaitForCount(2, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
	close(release)
	copies.Wait()
	require.ElementsMatch(t, []string{"billing", "inventory"}, testenv.Column[string](r.Database, "SELECT label FROM effects"))
	require.Zero(t, r.Count("outbox_parked"))
}

func TestMessagesWithoutAnIDAreNeverTakenForDuplicates(t *testing.T) {
	r := newRig(t)
	f, _ := consume(t, r.inbox(inbox.Config{}), apply)
	for _, id := range []string{"", "", uuid.Nil.String(), uuid.Nil.String(), "42", "42", "\x00\xff", "\x00\xff"} {
		f.send(t, message.NewMessage(id, []byte("x")))
	}
	require.Equal(t, 6, r.Count("effects"))
}

func TestAStrangersMessageIsParkedAndComesBackByteForByte(t *testing.T) {
	r, sent := newRig(t), message.NewMessage("\x00\xff", []byte("\x00\xfe"))
	sent.Metadata = message.Metadata{"\x00": "\xff", "aggregate_id": strings.Repeat("\x00키", 3000), "schema_version": "x", "": ""}
	got := make(chan *message.Message, 2)
	f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 2}), func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
		got <- msg.Copy()
		msg.Metadata.Set("scribble", "x")
		return errors.New("\x00\xff")
	})
	f.send(t, sent)
	require.Equal(t, []byte("\x00\xfe"), r.deadLetters(1)[0].PayloadBinary)
	require.True(t, sent.Equals(<-got))
	require.True(t, sent.Equals(<-got))
}

func TestShutdownDuringAHandlerCostsNoAttempt(t *testing.T) {
	r, msg := newRig(t), labelled("k", "cut short")
	entered := make(chan struct{})
	waitForShutdown := func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if err := apply(ctx, tx, msg); err != nil {
			return err
		}
		entered <- struct{}{}
		<-ctx.Done()
		return inbox.Permanent(ctx.Err())
	}
	in := r.inbox(inbox.Config{MaxAttempts: 1})
	f, stop := consume(t, in, waitForShutdown)
	delivered := msg.Copy()
	f <- delivered
	<-entered
	stop()
	<-delivered.Nacked()
	require.Zero(t, r.Count("outbox_parked")+r.Count("outbox_inbox"))

	// The same for a message that comes from the parked ones.
	f, stop = consume(t, r.inbox(inbox.Config{RetryBackoff: time.Hour}), applyThen(func(string) error { return errFailed }))
	f.send(t, msg)
	stop()
	r.Exec("UPDATE outbox_parked SET due_at = now()")
	_, stop = consume(t, in, waitForShutdown)
	<-entered
	stop()
	require.Equal(t, 1, r.Count("outbox_parked WHERE attempts = 1 AND dead_at IS NULL"))
	consume(t, in, apply)
	r.requireEffects("cut short")
}

func TestOldRecordsArePrunedUnlessTheirMessageIsParked(t *testing.T) {
	r := newRig(t)
	in := r.inbox(inbox.Config{})
	f, stop := consume(t, in, applyThen(func(label string) error { return inbox.Permanent(map[string]error{"dead": errFailed}[label]) }))
	old, recent, discarded := labelled("a", "old"), labelled("a", "recent"), labelled("c", "dead")
	f.send(t, old, recent, labelled("b", "dead"), discarded)
	r.Exec("UPDATE outbox_inbox SET received_at = now() - CASE WHEN id = $1 THEN interval '89 days' ELSE interval '91 days' END", recent.UUID)
	r.Exec("UPDATE outbox_parked SET dead_at = NULL, discarded_at = now() - interval '91 days', holds_key = false WHERE id = $1", discarded.UUID)
	r.Exec("INSERT INTO outbox_inbox SELECT c, gen_random_uuid(), now() - interval '1 year' FROM generate_series(1, 5000), unnest('{inventory,other}'::text[]) c")
	pruned, err := in.Prune(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 5002, pruned)
	f.send(t, old, recent)
	r.requireEffects("old", "recent", "old")
	stop()

	consume(t, r.inbox(inbox.Config{Retention: time.Second}), apply)
	r.WaitForCount(1, "outbox_inbox WHERE consumer = 'inventory'")
	require.Equal(t, 5000, r.Count("outbox_inbox WHERE consumer = 'other'"))
	require.Equal(t, 1, r.Count("outbox_parked"))
}

func TestMistakesAreNamed(t *testing.T) {
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	for want, config := range map[string]inbox.Config{
		"consumer's name": {},
		"MaxAttempts":     {Consumer: "c", MaxAttempts: -1},
		"MaxRetryBackoff": {Consumer: "c", RetryBackoff: time.Minute, MaxRetryBackoff: time.Second},
		"Retention":       {Consumer: "c", Retention: 90},
	} {
		_, err := inbox.New(db.Store, db.Pool, config)
		require.ErrorContains(t, err, want)
	}
	in, err := inbox.New(db.Store, db.Pool, inbox.Config{Consumer: "c"})
	require.NoError(t, err)
	require.ErrorIs(t, in.Consume(t.Context(), make(feed), topic, apply), outbox.ErrSchemaMissing)
	require.ErrorContains(t, in.Consume(t.Context(), make(feed), "", apply), "topic")
	require.NoError(t, db.Store.Migrate(t.Context()))
	closed := make(feed)
	close(closed)
	require.ErrorContains(t, in.Consume(t.Context(), closed, topic, apply), "closed")
}
