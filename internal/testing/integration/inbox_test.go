package integration

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

const effectSQL = "INSERT INTO effects (label) VALUES ($1)"

var consumerConfig = inbox.Config{
	Consumer: "inventory", PollInterval: 10 * time.Millisecond, RetryBackoff: time.Millisecond, Logger: slog.New(slog.DiscardHandler),
}

// feed is a subscriber that a test hands messages to.
type feed chan *message.Message

func (f feed) Subscribe(context.Context, string) (<-chan *message.Message, error) { return f, nil }
func (feed) Close() error                                                         { return nil }

// consumer is a database with a table for the effects of handlers.
type consumer struct {
	*testenv.Database
	t *testing.T
	// url is that of a role with a consumer's and a writer's grants.
	url string
}

func newConsumer(t *testing.T) *consumer {
	t.Helper()
	t.Parallel()
	db := testenv.NewDatabase(t)
	role, url := db.Role(store.DutyConsumer, store.DutyWriter)
	db.Exec("CREATE TABLE effects (n bigint GENERATED ALWAYS AS IDENTITY, label text); GRANT ALL ON effects TO " + role)
	return &consumer{Database: db, t: t, url: url}
}

func (r *consumer) requireEffects(want ...string) {
	r.t.Helper()
	r.WaitForCount(len(want), "effects")
	require.Equal(r.t, want, testenv.Column[string](r.Database, "SELECT label FROM effects ORDER BY n"))
}

func TestTheInboxsRecordTheEffectAndAFollowUpCommitTogether(t *testing.T) {
	followUp := testenv.Event("stock", "k", "reserved")
	openSQL := func(r *consumer) *sql.DB {
		db, err := sql.Open("pgx", r.url)
		require.NoError(r.t, err)
		r.t.Cleanup(func() { require.NoError(r.t, db.Close()) })
		return db
	}
	t.Run("pgx", func(t *testing.T) {
		r := newConsumer(t)
		pool := testenv.Pool(t, r.url)
		events, err := store.New(pool, store.Config{})
		require.NoError(t, err)
		in, err := inbox.New(events, pool, consumerConfig)
		require.NoError(t, err)
		requireAtomic(r, in, func(ctx context.Context, tx pgx.Tx, label string) error {
			_, err := tx.Exec(ctx, effectSQL, label)
			return errors.Join(err, r.Store.Enqueue(ctx, tx, followUp))
		})
	})
	t.Run("database/sql", func(t *testing.T) {
		r := newConsumer(t)
		in, err := inbox.NewSQL(r.Store, openSQL(r), consumerConfig)
		require.NoError(t, err)
		requireAtomic(r, in, func(ctx context.Context, tx *sql.Tx, label string) error {
			_, err := tx.ExecContext(ctx, effectSQL, label)
			return errors.Join(err, r.Store.EnqueueSQL(ctx, tx, followUp))
		})
	})
	t.Run("GORM", func(t *testing.T) {
		r := newConsumer(t)
		pool := openSQL(r)
		pool.SetMaxOpenConns(1)
		db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard, PrepareStmt: true})
		require.NoError(t, err)
		box, err := ormadapter.New(db, store.Config{})
		require.NoError(t, err)
		require.NoError(t, db.Use(box))
		in, err := box.Inbox(consumerConfig)
		require.NoError(t, err)
		type effect struct {
			outbox.Recorder
			N     int `gorm:"primaryKey"`
			Label string
		}
		requireAtomic(r, in, func(_ context.Context, tx *gorm.DB, label string) error {
			e := &effect{Label: label}
			e.Record("stock", "reserved", e)
			return tx.Create(e).Error
		})
	})
}

func requireAtomic[Tx any](r *consumer, in *inbox.Inbox[Tx], write func(context.Context, Tx, string) error) {
	t := r.t
	t.Helper()
	var calls atomic.Int32
	handle := func(ctx context.Context, tx Tx, msg *message.Message) error {
		if err := write(ctx, tx, string(msg.Payload)); err != nil || calls.Add(1) > 1 {
			return err
		}
		return errRollBack
	}
	messages := make(feed)
	testenv.Background(t, func(ctx context.Context) error { return in.Consume(ctx, messages, "order", handle) })
	send := func(each ...*message.Message) {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		for _, msg := range each {
			require.True(t, delivery.SendUntilAcked(ctx, messages, msg), "%s was not acknowledged", msg.Payload)
		}
	}
	first, second := message.NewMessage(uuid.NewString(), []byte("first")), message.NewMessage(uuid.NewString(), []byte("second"))
	first.Metadata.Set(outbox.HeaderAggregateID, "k")
	second.Metadata.Set(outbox.HeaderAggregateID, "k")
	send(first, second, first)
	r.requireEffects("first", "second")
	send(second, first)

	once := func(verdict error) (bool, error) {
		return in.Once(t.Context(), "not a UUID", func(tx Tx) error { return errors.Join(write(t.Context(), tx, "once"), verdict) })
	}
	_, err := once(errRollBack)
	require.ErrorIs(t, err, errRollBack)
	for _, want := range []bool{true, false} {
		handled, err := once(nil)
		require.NoError(t, err)
		require.Equal(t, want, handled)
	}
	r.requireEffects("first", "second", "once")
	require.Equal(t, 3, r.Count("outbox_events"))
	require.Zero(t, r.Count("outbox_parked"))
}

// oneMessage is a subscriber that delivers one message until it is acknowledged, and then closes done.
type oneMessage struct {
	msg  *message.Message
	done chan struct{}
}

func (s oneMessage) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(s.done)
		delivery.SendUntilAcked(ctx, out, s.msg)
	}()
	return out, nil
}

func (oneMessage) Close() error { return nil }

func consumeOne[Tx any](t *testing.T, in *inbox.Inbox[Tx], msg *message.Message, handle inbox.Handler[Tx]) {
	t.Helper()
	from := oneMessage{msg, make(chan struct{})}
	stop := testenv.Background(t, func(ctx context.Context) error { return in.Consume(ctx, from, "order", handle) })
	<-from.done
	stop()
}

func TestAProtobufEventReachesATypedHandler(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	in, err := inbox.NewWithoutTx(db.Store, consumerConfig)
	require.NoError(t, err)
	var cents int64
	handle, err := inbox.ByType(inbox.OnDecoded("order.paid", 1, func(payload []byte) (*wrapperspb.Int64Value, error) {
		paid := new(wrapperspb.Int64Value)
		return paid, proto.Unmarshal(payload, paid)
	}, func(_ context.Context, _ inbox.NoTx, event inbox.Event[*wrapperspb.Int64Value]) error {
		cents = event.Payload.GetValue()
		return nil
	}))
	require.NoError(t, err)
	payload, err := proto.Marshal(wrapperspb.Int64(1999))
	require.NoError(t, err)
	msg := message.NewMessage(uuid.NewString(), payload)
	msg.Metadata[outbox.HeaderEventType] = "order.paid"
	consumeOne(t, in, msg, handle)
	require.EqualValues(t, 1999, cents)
}

// GORM's handle has the transaction's context, and not the one that the handler is given.
func TestATimeOutEndsAGORMHandlersQuery(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t)
	orm, err := gorm.Open(postgres.Open(db.URL), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	box, err := ormadapter.New(orm, store.Config{})
	require.NoError(t, err)
	config := consumerConfig
	config.HandlerTimeout, config.MaxAttempts = 100*time.Millisecond, 1
	in, err := box.Inbox(config)
	require.NoError(t, err)
	consumeOne(t, in, message.NewMessage(uuid.NewString(), nil), func(_ context.Context, tx *gorm.DB, _ *message.Message) error {
		return tx.Exec("SELECT pg_sleep(600)").Error
	})
	require.Equal(t, 1, db.Count("outbox_parked WHERE dead_at IS NOT NULL AND last_error LIKE '%time-out%'"))
}
