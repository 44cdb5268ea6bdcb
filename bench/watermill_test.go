package bench

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	wmforwarder "github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
)

// watermillSettings are those of Watermill's forwarder on watermill-sql.
type watermillSettings struct {
	// Queue picks the queue schema over the one with offsets.
	Queue, DeleteOnAck bool
	Batch              int
}

// The fastest of each schema, by BenchmarkWatermillSettings.
var (
	watermillOffsets = watermillSettings{Batch: 5000}.contender("watermill-offsets")
	watermillQueue   = watermillSettings{Queue: true, DeleteOnAck: true, Batch: 1000}.contender("watermill-queue")
)

const envelopeTopic = "outbox"

func (w watermillSettings) contender(name string) contender {
	return contender{
		name: name, job: job{Watermill: &w},
		prepare: func(t *trial) {
			subscriber, err := w.subscriber(onPostgres(t.db.Pool))
			require.NoError(t.tb, err)
			defer subscriber.Close()
			require.NoError(t.tb, subscriber.SubscribeInitialize(envelopeTopic))
		},
		enqueue: w.enqueue,
	}
}

// watermillDatabase is a pool as watermill-sql takes it.
type watermillDatabase struct {
	pool    wmsql.Beginner
	isMySQL bool
}

func onPostgres(pool *pgxpool.Pool) watermillDatabase {
	return watermillDatabase{pool: wmsql.BeginnerFromPgx(pool)}
}

func onMySQL(db *sql.DB) watermillDatabase {
	return watermillDatabase{pool: wmsql.BeginnerFromStdSQL(db), isMySQL: true}
}

func (w watermillSettings) adapters(db watermillDatabase) (wmsql.SchemaAdapter, wmsql.OffsetsAdapter) {
	switch {
	case db.isMySQL && w.Queue:
		return wmsql.MySQLQueueSchema{SubscribeBatchSize: w.Batch}, wmsql.MySQLQueueOffsetsAdapter{DeleteOnAck: w.DeleteOnAck}
	case db.isMySQL:
		return wmsql.DefaultMySQLSchema{SubscribeBatchSize: w.Batch}, wmsql.DefaultMySQLOffsetsAdapter{}
	case w.Queue:
		return wmsql.PostgreSQLQueueSchema{SubscribeBatchSize: w.Batch}, wmsql.PostgreSQLQueueOffsetsAdapter{DeleteOnAck: w.DeleteOnAck}
	}
	return wmsql.DefaultPostgreSQLSchema{SubscribeBatchSize: w.Batch}, wmsql.DefaultPostgreSQLOffsetsAdapter{}
}

func (w watermillSettings) subscriber(db watermillDatabase) (*wmsql.Subscriber, error) {
	schema, offsets := w.adapters(db)
	return wmsql.NewSubscriber(db.pool, wmsql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: offsets, PollInterval: peerPoll, AckDeadline: new(time.Duration),
	}, nil)
}

func (w watermillSettings) enqueue(_ context.Context, _ *trial, tx pgx.Tx, events []outbox.Event) error {
	return w.publish(watermillDatabase{}, wmsql.TxFromPgx(tx), events)
}

func (w watermillSettings) publish(db watermillDatabase, tx wmsql.ContextExecutor, events []outbox.Event) error {
	schema, _ := w.adapters(db)
	publisher, err := wmsql.NewPublisher(tx, wmsql.PublisherConfig{SchemaAdapter: schema}, nil)
	if err != nil {
		return err
	}
	var messages []*message.Message
	for _, event := range events {
		messages = append(messages, withFewHeaders(event))
	}
	return wmforwarder.NewPublisher(publisher, wmforwarder.PublisherConfig{ForwarderTopic: envelopeTopic}).Publish(events[0].AggregateType, messages...)
}

func (w watermillSettings) forward(ctx context.Context, db watermillDatabase, publisher message.Publisher) error {
	subscriber, err := w.subscriber(db)
	if err != nil {
		return err
	}
	relay, err := wmforwarder.NewForwarder(subscriber, publisher, watermill.NopLogger{}, wmforwarder.Config{ForwarderTopic: envelopeTopic})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// BenchmarkWatermillSettings looks for Watermill's best, and shows what a longer backlog does to it.
func BenchmarkWatermillSettings(b *testing.B) {
	s := newStage(b, redisInMemory)
	for range *rounds {
		for _, c := range everyWatermill() {
			s.try(b, c, standard, func(t *trial) { t.record("events/s", t.drain(10_000).perSecond) })
		}
	}
}

func everyWatermill() (contenders []contender) {
	schemas := map[string]watermillSettings{"offsets": {}, "queue-update": {Queue: true}, "queue-delete": {Queue: true, DeleteOnAck: true}}
	for name, w := range schemas {
		for _, w.Batch = range []int{100, 1000, 5000} {
			contenders = append(contenders, w.contender(fmt.Sprint(name, "-", w.Batch)))
		}
	}
	return contenders
}
