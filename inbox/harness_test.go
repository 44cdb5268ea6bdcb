package inbox_test

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == crashingRole {
		runCrashingConsumer(os.Args[2:])
		return
	}
	testenv.Main(m, testenv.DatabaseURL("Example"))
}

const (
	topic     = "order"
	effectSQL = "INSERT INTO effects (label) VALUES ($1)"
)

// feed is a subscriber that a test hands messages to.
type feed chan *message.Message

func (f feed) Subscribe(context.Context, string) (<-chan *message.Message, error) { return f, nil }
func (feed) Close() error                                                         { return nil }

// send delivers messages one at a time, each until it is acknowledged.
func (f feed) send(t *testing.T, messages ...*message.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for _, msg := range messages {
		assert.True(t, delivery.SendUntilAcked(ctx, f, msg), "%s was not acknowledged", msg.Payload)
	}
}

func labelled(key, label string) *message.Message {
	msg := message.NewMessage(uuid.NewString(), []byte(label))
	msg.Metadata.Set(outbox.HeaderAggregateID, key)
	return msg
}

type rig struct {
	*testenv.Database
	t *testing.T
	// role has a consumer's and a writer's grants, and url logs in as it.
	role, url string
	log       testenv.Log
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, testenv.NewDatabase(t))
}

func rigOn(t *testing.T, db *testenv.Database) *rig {
	t.Helper()
	role, url := db.Role(store.DutyConsumer, store.DutyWriter)
	db.Exec("CREATE TABLE effects (n bigint GENERATED ALWAYS AS IDENTITY, label text); GRANT ALL ON effects TO " + role)
	return &rig{Database: db, t: t, role: role, url: url}
}

func (r *rig) config(config inbox.Config) inbox.Config {
	config.Consumer, config.Logger = cmp.Or(config.Consumer, "inventory"), slog.New(slog.NewTextHandler(&r.log, nil))
	config.PollInterval, config.RetryBackoff = 10*time.Millisecond, cmp.Or(config.RetryBackoff, time.Millisecond)
	return config
}

func (r *rig) inbox(config inbox.Config) *inbox.Inbox[pgx.Tx] {
	r.t.Helper()
	pool := testenv.Pool(r.t, r.url)
	events, err := store.New(pool, store.Config{})
	require.NoError(r.t, err)
	in, err := inbox.New(events, pool, r.config(config))
	require.NoError(r.t, err)
	return in
}

func consume[Tx any](t *testing.T, in *inbox.Inbox[Tx], handle inbox.Handler[Tx]) (_ feed, stop func()) {
	t.Helper()
	f, stopped := make(feed), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { stopped <- in.Consume(ctx, f, topic, handle) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-stopped)
	})
	t.Cleanup(stop)
	return f, stop
}

// applyThen leaves an effect, and then returns what verdict says of the message's label.
func applyThen(verdict func(label string) error) inbox.Handler[pgx.Tx] {
	return func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if _, err := tx.Exec(ctx, effectSQL, string(msg.Payload)); err != nil {
			return err
		}
		return verdict(string(msg.Payload))
	}
}

var apply = applyThen(func(string) error { return nil })

func (r *rig) requireEffects(want ...string) {
	r.t.Helper()
	testenv.WaitFor(r.t, "the effects", func() bool { return r.Count("effects") >= len(want) })
	require.Equal(r.t, append([]string{}, want...), testenv.Column[string](r.Database, "SELECT label FROM effects ORDER BY n"))
}

func (r *rig) deadLetters(want int) []store.StoredEvent {
	r.t.Helper()
	r.WaitForCount(want, "outbox_parked WHERE dead_at IS NOT NULL")
	dead, err := r.Store.Events(r.t.Context(), store.Query{Filter: store.Filter{Consumer: store.AnyConsumer}, Status: store.Dead, WithPayloads: true})
	require.NoError(r.t, err)
	return dead
}
