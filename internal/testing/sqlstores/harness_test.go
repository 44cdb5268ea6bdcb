package sqlstores

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	mysqls  = []databases.Kind{databases.MySQL, databases.MariaDB}
	sqlites = []databases.Kind{databases.MattnSQLite, databases.PureGoSQLite}
	all     = slices.Concat(mysqls, sqlites)
	// withOdd also has an account without triggers, and unusual settings.
	withOdd = slices.Concat(all, []databases.Kind{databases.PlainMySQL, databases.OddMySQL, databases.OddMariaDB})
)

// on runs a test in a new, migrated database of each kind.
func on(t *testing.T, kinds []databases.Kind, test func(*testing.T, *databases.Database)) {
	t.Helper()
	t.Parallel()
	databases.Each(t, kinds, func(t *testing.T, kind databases.Kind) { test(t, kind.New(t)) })
}

// broker keeps what it is sent, apart from what it is set to refuse.
type broker struct {
	mu       sync.Mutex
	messages []transports.Message
	// refusals maps an event type or a topic to its error.
	refusals map[string]error
}

func (*broker) Ping(context.Context) error { return nil }

func (*broker) Traits() transports.Traits { return transports.Traits{} }

func (b *broker) PublishBatch(_ context.Context, batch []transports.Message) []error {
	b.mu.Lock()
	defer b.mu.Unlock()
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		if outcomes[i] = cmp.Or(b.refusals[m.Topic], b.refusals[m.Message.Metadata[outbox.HeaderEventType]]); outcomes[i] == nil {
			b.messages = append(b.messages, m)
		}
	}
	return outcomes
}

func (b *broker) refuse(refusals map[string]error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusals = refusals
}

// await returns the messages once there are that many.
func (b *broker) await(t *testing.T, count int) (messages []transports.Message) {
	t.Helper()
	testenv.WaitFor(t, "messages", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		messages = slices.Clone(b.messages)
		return len(messages) >= count
	})
	require.Len(t, messages, count)
	return messages
}

func typesOf(messages []transports.Message) (types []string) {
	for _, m := range messages {
		types = append(types, m.Message.Metadata[outbox.HeaderEventType])
	}
	return types
}

func (b *broker) relay(t *testing.T, events *store.Store, config forwarder.Config) (stop func()) {
	t.Helper()
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	relay, err := forwarder.New(events, b, config)
	require.NoError(t, err)
	return testenv.Background(t, relay.Run)
}

// join starts a session that owns every shard.
func join(t *testing.T, events *store.Store) driver.Session {
	t.Helper()
	session, err := driver.Of(events).Join(t.Context(), driver.Member{Name: "r", Lease: time.Hour, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	_, err = session.Renew(t.Context())
	require.NoError(t, err)
	return session
}

func scanFromHead() driver.Scan {
	return driver.Scan{Limits: driver.Limits{Events: 100, Bytes: 64 << 20}, Shards: ^driver.Shards(0), Except: true}
}

// fill inserts thousands of events of a topic, each of a key of its own.
func fill(db *databases.Database, topic string, thousands int) {
	db.Exec(fmt.Sprintf(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload)
		WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999)
		SELECT '%s', a.n * 1000 + b.n, 'filled', '{}' FROM d a, d b WHERE a.n < %d ORDER BY a.n, b.n`, topic, thousands))
}

func awaitCount(t *testing.T, db *databases.Database, want int, from string) {
	t.Helper()
	testenv.WaitFor(t, "the count of "+from, func() bool { return db.Count(from) == want })
}
