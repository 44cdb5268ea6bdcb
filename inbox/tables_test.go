package inbox_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestAPolicyThatHidesAParkedMessageLetsNothingOvertakeIt(t *testing.T) {
	r := newRig(t)
	in := r.inbox(inbox.Config{MaxAttempts: 1})
	f, stop := consume(t, in, applyThen(func(string) error { return errors.New("not yet") }))
	f.send(t, labelled("k", "first"))
	stop()
	r.Exec("ALTER TABLE outbox_parked ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox_parked USING (aggregate_id <> 'k')")

	_, err := in.Once(t.Context(), "id", func(pgx.Tx) error { return nil })
	require.ErrorContains(t, err, "row-level security", "a refusal must not pass for a duplicate")

	f, _ = consume(t, r.inbox(inbox.Config{}), apply)
	second := labelled("k", "second")
	f <- second
	select {
	case <-second.Nacked():
	case <-second.Acked():
		t.Fatal("the message was taken while its key's dead letter was hidden")
	}
	require.Contains(t, r.log.Logged(), "BYPASSRLS")

	r.Exec("ALTER TABLE outbox_parked DISABLE ROW LEVEL SECURITY")
	f.send(t, second)
	r.Exec("UPDATE outbox_parked SET dead_at = NULL, due_at = now() WHERE dead_at IS NOT NULL")
	r.requireEffects("first", "second")
}

func TestALatin1DatabaseParksAMessageInAnyLanguage(t *testing.T) {
	t.Parallel()
	r := rigOn(t, testenv.Latin1Database(t))
	f, _ := consume(t, r.inbox(inbox.Config{MaxAttempts: 1}), applyThen(func(string) error { return errors.New("재고 없음") }))
	f.send(t, labelled("주문", "e"))
	require.True(t, strings.HasPrefix(r.deadLetters(1)[0].LastError, "<U+C7AC>"))
}
