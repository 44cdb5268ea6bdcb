package store_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// The files in testdata are what a released version stored and sent. Never change them: add a pair for each new version.

func restoredAndMigrated(t *testing.T, dump string) *testenv.Database {
	t.Helper()
	script, err := os.ReadFile(dump)
	require.NoError(t, err)
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	db.Exec(string(script))
	db.Pool.Reset() // The dump changes its session's settings.
	require.NoError(t, db.Store.Migrate(t.Context()))
	return db
}

func TestVersion1MigratesToWhatANewDatabaseGets(t *testing.T) {
	const shape = `
		WITH ours AS (SELECT oid, relname FROM pg_class WHERE relnamespace = 'public'::regnamespace)
		SELECT concat_ws(' ', relname, relkind, relpersistence, reloptions, pg_get_indexdef(oid), pg_get_viewdef(oid)) FROM pg_class WHERE oid IN (SELECT oid FROM ours)
		UNION ALL SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attstorage, attcollation, pg_get_expr(adbin, adrelid))
		    FROM ours JOIN pg_attribute ON attrelid = ours.oid AND attnum > 0 AND NOT attisdropped LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
		UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid)) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
		UNION ALL SELECT concat_ws(' ', tgenabled, pg_get_triggerdef(oid)) FROM pg_trigger WHERE NOT tgisinternal
		UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace
		ORDER BY 1`
	require.Equal(t, testenv.Column[string](testenv.NewDatabase(t), shape), testenv.Column[string](restoredAndMigrated(t, "testdata/v1.sql"), shape),
		"a released migration was edited; add a new one instead")
}

func TestRolesOfVersion1NeedNoNewGrants(t *testing.T) {
	script, err := os.ReadFile("testdata/v1.sql")
	require.NoError(t, err)
	db, consumer, relay := testenv.EmptyDatabase(t, testenv.Postgres(t)), testenv.Name(), `"Relay `+testenv.Name()+`"`
	db.Exec(string(script))
	db.Pool.Reset()
	db.Exec(fmt.Sprintf(`CREATE ROLE %s; CREATE ROLE %s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_parked TO %[1]s; GRANT SELECT ON outbox_parked TO %[2]s`, consumer, relay))

	handler := db.Begin()
	_, err = handler.Exec(t.Context(), "INSERT INTO outbox_inbox (consumer, id) VALUES ('hung', gen_random_uuid())")
	require.NoError(t, err)
	if !testing.Short() {
		require.ErrorContains(t, db.Store.Migrate(t.Context()), "keeps a table in use", "consumers must not queue behind it for ever")
	}
	require.NoError(t, handler.Commit(t.Context()))
	require.NoError(t, db.Store.Migrate(t.Context()))

	const grantsOn = "SELECT grantee || privilege_type FROM information_schema.table_privileges WHERE table_name = $1 ORDER BY 1"
	for _, added := range []string{"outbox_subscriptions", "outbox_in_hand"} {
		require.Equal(t, testenv.Column[string](db, grantsOn, "outbox_parked"), testenv.Column[string](db, grantsOn, added))
	}
}

func TestVersion1sWritersRelaysAndOperatorsCanUseWhatIsNew(t *testing.T) {
	script, err := os.ReadFile("testdata/v1.sql")
	require.NoError(t, err)
	for _, hasPolicy := range []bool{false, true} {
		db, writer, relay, operator := testenv.EmptyDatabase(t, testenv.Postgres(t)), testenv.Name(), testenv.Name(), testenv.Name()
		db.Exec(string(script))
		db.Pool.Reset()
		db.Exec(fmt.Sprintf(`CREATE ROLE %s; CREATE ROLE %s; CREATE ROLE %s;
			GRANT INSERT ON outbox_events TO %[1]s; GRANT SELECT, UPDATE ON outbox_parked TO %[3]s;
			GRANT SELECT, UPDATE, DELETE ON outbox_events TO %[2]s; GRANT ALL ON outbox_history, outbox_relays TO %[2]s`, writer, relay, operator))
		if hasPolicy {
			db.Exec("ALTER TABLE outbox_events ENABLE ROW LEVEL SECURITY")
		}
		require.NoError(t, db.Store.Migrate(t.Context()))
		may := func(role, privilege, table string) bool {
			return testenv.Value[bool](db, "SELECT has_table_privilege($1::name, $2::text, $3::text)", role, table, privilege)
		}
		require.Equal(t, !hasPolicy, may(writer, "INSERT", "outbox_scheduled"), "a policy must not be escaped by scheduling")
		require.True(t, may(relay, "INSERT", "outbox_events") && may(relay, "DELETE", "outbox_scheduled") && may(relay, "INSERT", "outbox_watchers"))
		require.True(t, may(operator, "DELETE", "outbox_parked"))
		require.False(t, may(writer, "SELECT", "outbox_events") || may(operator, "SELECT", "outbox_scheduled"))
	}
}

// transcript is a broker that writes each message down, by key.
type transcript struct {
	mu   sync.Mutex
	sent map[string][]sentMessage
}

type sentMessage struct {
	Headers map[string]string `json:"headers"`
	Body    string            `json:"quoted_body"`
}

func (*transcript) Close() error { return nil }

func (b *transcript) Publish(topic string, messages ...*message.Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, msg := range messages {
		key := topic + "/" + msg.Metadata[outbox.HeaderAggregateID]
		b.sent[key] = append(b.sent[key], sentMessage{msg.Metadata, fmt.Sprintf("%q", msg.Payload)})
	}
	return nil
}

func TestVersion1sEventsDrainAsTheSameMessages(t *testing.T) {
	ctx, db, broker := t.Context(), restoredAndMigrated(t, "testdata/v1.sql"), &transcript{sent: map[string][]sentMessage{}}
	require.Equal(t, []string{"dead 1", "discarded 1", "pending 6", "published 3"},
		testenv.Column[string](db, "SELECT status || ' ' || count(*) FROM outbox_log GROUP BY status ORDER BY 1"))
	relay, err := forwarder.New(db.Store, transports.Wrap(broker), forwarder.Config{Retention: forwarder.KeepForever})
	require.NoError(t, err)
	stop := testenv.Background(t, relay.Run)

	db.WaitForCount(2, "outbox_events")
	require.Equal(t, 2, db.Count("outbox_events WHERE aggregate_id = 'held'"), "the dead letter still holds its key")
	_, err = db.Store.RetryDead(ctx, store.Filter{All: true})
	require.NoError(t, err)
	for _, options := range []store.ReplayOptions{{Filter: store.Filter{AggregateID: "published"}}, {Filter: store.Filter{All: true}, Discarded: true}} {
		_, err = db.Store.Replay(ctx, options)
		require.NoError(t, err)
	}
	db.WaitUntilDrained()
	stop()

	want, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	got, err := json.MarshalIndent(broker.sent, "", " ")
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(got))
}

func TestVersion1sInboxRemembersAndResumes(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	db := restoredAndMigrated(t, "testdata/v1.sql")
	in, err := inbox.New(db.Store, db.Pool, inbox.Config{Consumer: "billing", Retention: century, PollInterval: 10 * time.Millisecond})
	require.NoError(t, err)
	for id, isNew := range map[string]bool{"00000000-0000-4000-8000-000000000001": false, "a stranger's id": false, "another": true} {
		handled, err := in.Once(t.Context(), id, func(pgx.Tx) error { return nil })
		require.NoError(t, err)
		require.Equal(t, isNew, handled, id)
	}

	var handled testenv.Log
	channel := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	later := message.NewMessage("later", []byte("3"))
	later.Metadata.Set(outbox.HeaderAggregateID, "42")
	require.NoError(t, channel.Publish("invoice", later))
	testenv.Background(t, func(ctx context.Context) error {
		return in.Consume(ctx, channel, "invoice", func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
			_, err := fmt.Fprintf(&handled, "%s %s %s; ", msg.UUID, msg.Metadata[outbox.HeaderAggregateID], msg.Payload)
			return err
		})
	})
	db.WaitForCount(3, "outbox_parked")
	_, err = db.Store.RetryDead(t.Context(), store.Filter{Consumer: "billing", All: true})
	require.NoError(t, err)
	db.WaitForCount(0, "outbox_parked")
	require.Equal(t, "dead 42 1; waiting 42 2; later 42 3; ", handled.Logged())
}
