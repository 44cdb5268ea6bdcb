package bench

import (
	"context"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/mysql/mysqlpool"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/transports/kafka"
)

// peerPoll is how long a peer that finds nothing waits: the least that makes sense.
const peerPoll = time.Millisecond

// withFewHeaders gives a peer's message only the headers that the checker needs. Ours have eight.
func withFewHeaders(e outbox.Event) *message.Message {
	msg := message.NewMessage(e.ID.String(), e.Payload)
	msg.Metadata = message.Metadata{
		outbox.HeaderEventType: e.Type, outbox.HeaderAggregateID: e.AggregateID, outbox.HeaderSequence: strconv.Itoa(numberOf(e.ID)),
	}
	return msg
}

func (j job) runPeer(ctx context.Context) error {
	debug.SetGCPercent(200) // As `outbox relay` does.
	publisher, err := stockPublisher(j.BrokerURL)
	if err != nil {
		return err
	}
	defer publisher.Close()
	if mysqlpool.Recognises(j.DatabaseURL) {
		config, err := mysqlpool.Parse(j.DatabaseURL)
		if err != nil {
			return err
		}
		config.InterpolateParams = true // It spares Watermill a round trip for each statement.
		db, err := mysqlpool.Open(config)
		if err != nil {
			return err
		}
		defer db.Close()
		return j.Watermill.forward(ctx, onMySQL(db), publisher)
	}
	pool, err := pgxpool.New(ctx, j.DatabaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if j.Watermill != nil {
		return j.Watermill.forward(ctx, onPostgres(pool), publisher)
	}
	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		sent, err := textbookRound(context.WithoutCancel(ctx), pool, publisher)
		if pause = 0; err != nil {
			return err
		} else if sent == 0 {
			pause = peerPoll
		}
	}
	return nil
}

// stockPublisher is Watermill's own, set to wait for the acknowledgement that ours waits for.
func stockPublisher(url string) (message.Publisher, error) {
	switch urls.Scheme(url) {
	case "kafka":
		ours, err := kafka.ParseURL(url)
		if err != nil {
			return nil, err
		}
		config := wmkafka.DefaultSaramaSyncPublisherConfig()
		config.Producer.RequiredAcks = sarama.WaitForAll
		return wmkafka.NewPublisher(wmkafka.PublisherConfig{
			Brokers: ours.Brokers, OverwriteSaramaConfig: config,
			Marshaler: wmkafka.NewWithPartitioningMarshaler(func(_ string, msg *message.Message) (string, error) {
				return msg.Metadata[outbox.HeaderAggregateID], nil
			}),
		}, nil)
	case "amqp":
		config := wmamqp.NewDurablePubSubConfig(url, nil)
		config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, 1
		return wmamqp.NewPublisher(config, watermill.NopLogger{})
	default:
		options, err := redis.ParseURL(url)
		if err != nil {
			return nil, err
		}
		return redisstream.NewPublisher(redisstream.PublisherConfig{Client: redis.NewClient(options)}, nil)
	}
}

// textbookTable has only what its loop needs: a key, and an index of the unpublished rows.
const textbookTable = `
	CREATE TABLE textbook (sequence bigserial PRIMARY KEY, id uuid NOT NULL, aggregate_type text NOT NULL, aggregate_id text NOT NULL,
		event_type text NOT NULL, payload json NOT NULL, created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz);
	CREATE INDEX ON textbook (sequence) WHERE published_at IS NULL`

var textbook = contender{
	name: "textbook", table: "textbook",
	prepare: func(t *trial) { t.db.Exec(textbookTable) },
	job:     job{Textbook: true},
}

// textbookRound locks 100 rows, then publishes and marks them one by one.
func textbookRound(ctx context.Context, pool *pgxpool.Pool, publisher message.Publisher) (sent int, err error) {
	type row struct {
		Sequence                         int64
		ID                               uuid.UUID
		AggregateType, AggregateID, Type string
		Payload                          []byte
	}
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `SELECT sequence, id, aggregate_type, aggregate_id, event_type, payload FROM textbook
			WHERE published_at IS NULL ORDER BY sequence LIMIT 100 FOR UPDATE SKIP LOCKED`)
		batch, err := pgx.CollectRows(rows, pgx.RowToStructByPos[row])
		for _, r := range batch {
			if err := publisher.Publish(r.AggregateType, withFewHeaders(outbox.Event{ID: r.ID, AggregateID: r.AggregateID, Type: r.Type, Payload: r.Payload})); err != nil {
				return err
			}
			if _, err := tx.Exec(ctx, "UPDATE textbook SET published_at = now() WHERE sequence = $1", r.Sequence); err != nil {
				return err
			}
		}
		sent = len(batch)
		return err
	})
	return sent, err
}
