// Package rig runs writers, relays and consumers on a schema and topics of their own, and
// records what they do. The conformance suite and `outbox compare` drive it.
package rig

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

// SpareKeys is how many keys, from Config.Keys on, are left for writes made by hand.
const SpareKeys = 2

// Config holds a rig's settings.
type Config struct {
	Database *pgxpool.Config
	Broker   target.Broker
	// Keys are spread over the Topics.
	Topics, Keys int
	// Writers is the most that write at once.
	Writers int
	// Patience is how long to wait for something that should happen, or go on happening.
	Patience time.Duration
	// Relay is every relay's settings.
	Relay forwarder.Config
	// WAL, if set, has the relays that start from then on read the WAL.
	WAL *wal.Config
	// Direct leaves the proxies out, for measuring. No fault can then be injected.
	Direct bool

	// Forward, if set, runs in a forwarder's place.
	Forward func(ctx context.Context, pool *pgxpool.Pool, schema string, transport transports.Transport) error
	// StartRelay, if set, replaces the relays in this process.
	StartRelay func(schema string, settings forwarder.Config) (Relay, error)
}

// Rig is one run. Close it.
type Rig struct {
	Config
	Schema     string
	TopicNames []string
	// Pool and Store bypass the proxy.
	Pool  *pgxpool.Pool
	Store *store.Store
	// ToBroker carries the relays' and consumers' connections, and ToDatabase the relays' and writers'.
	ToBroker, ToDatabase proxy.Network
	Journal              *Journal
	Sends                Sends
	// WriterPool goes through ToDatabase.
	WriterPool *pgxpool.Pool

	log          tail
	logger       *slog.Logger
	metrics      *metric.ManualReader
	transactions atomic.Int64
	relaysDial   atomic.Bool
	// markers holds those that have been sent and not yet read, by id.
	markers sync.Map
	// life ends with Close, which then waits for running.
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
	cleanups []func(context.Context) error
}

// Open creates the schema and the topics. On failure it removes what it has made.
func Open(ctx context.Context, config Config) (*Rig, error) {
	r := &Rig{Config: config, Schema: "outbox_trial_" + strings.ToLower(rand.Text()[:10]), Journal: newJournal()}
	r.logger = slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if r.metrics = metric.NewManualReader(); config.WAL != nil {
		r.Relay.MeterProvider = metric.NewMeterProvider(metric.WithReader(r.metrics))
	}
	r.life, r.end = context.WithCancel(context.WithoutCancel(ctx))
	// A step that was cut short could still take effect after its undoing.
	setUp, cancel := context.WithTimeout(r.life, max(config.Patience, cleanupTimeout))
	defer cancel()
	err := r.createSchema(setUp)
	for i := 0; i < config.Topics && err == nil && ctx.Err() == nil; i++ {
		err = r.createTopic(setUp, fmt.Sprint(r.Schema, "_", i))
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Rig) createSchema(ctx context.Context) (err error) {
	if r.Pool, err = r.newPool(3, new(net.Dialer).DialContext); err != nil {
		return err
	}
	if r.Store, err = r.newStore(r.Pool); err != nil {
		return err
	}
	if _, err := r.Pool.Exec(ctx, "CREATE SCHEMA "+r.Schema); err != nil {
		return fmt.Errorf("create a schema, which needs CREATE on the database: %w", err)
	}
	r.cleanups = append(r.cleanups, func(ctx context.Context) error {
		if _, err := r.Pool.Exec(ctx, "DROP SCHEMA "+r.Schema+" CASCADE; DROP PUBLICATION IF EXISTS "+r.Schema+"_outbox_events"); err != nil {
			return fmt.Errorf("drop the schema %s by hand: %w", r.Schema, err)
		}
		return nil
	})
	if err := r.Store.Migrate(ctx); err != nil {
		return err
	}
	if _, err = r.Pool.Exec(ctx, r.SQL(fmt.Sprintf(`CREATE TABLE trial.writes (tx bigint PRIMARY KEY); CREATE TABLE trial.keys (id integer PRIMARY KEY);
		INSERT INTO trial.keys SELECT generate_series(0, %d); ANALYZE trial.keys`, r.Keys+SpareKeys))); err != nil {
		return err
	}
	r.WriterPool, err = r.newPool(r.Writers+SpareKeys, r.dialer(r.ToDatabase.NewClient()))
	return err
}

func (r *Rig) createTopic(ctx context.Context, topic string) error {
	err := r.Broker.CreateTopic(ctx, topic)
	r.TopicNames = append(r.TopicNames, topic)
	r.cleanups = append(r.cleanups, func(ctx context.Context) error {
		if r.Broker.DeleteTopic == nil {
			return nil
		}
		if deleteErr := r.Broker.DeleteTopic(ctx, topic); deleteErr != nil && err == nil {
			return fmt.Errorf("delete the topic %s by hand: %w", topic, deleteErr)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("create a topic: %w", err)
	}
	return nil
}

// SQL puts this rig's schema in the place of "trial".
func (r *Rig) SQL(text string) string { return strings.ReplaceAll(text, "trial.", r.Schema+".") }

func (r *Rig) dialer(line *proxy.Client) target.Dial {
	if r.Direct {
		return (&net.Dialer{Timeout: 5 * time.Second}).DialContext
	}
	return line.Dial
}

func (r *Rig) newPool(size int, dial target.Dial) (*pgxpool.Pool, error) {
	config := r.Database.Copy()
	config.MaxConns, config.MinConns = int32(size), 0 //nolint:gosec // A few.
	config.ConnConfig.DialFunc = (func(context.Context, string, string) (net.Conn, error))(dial)
	return pgxpool.NewWithConfig(r.life, config)
}

func (r *Rig) newStore(pool *pgxpool.Pool) (*store.Store, error) {
	return store.New(pool, r.StoreConfig())
}

// StoreConfig is for any further store on this rig's outbox.
func (r *Rig) StoreConfig() store.Config {
	return store.Config{Schema: r.Schema, MaxPayloadBytes: outbox.MaxPayloadBytes}
}

const cleanupTimeout = 30 * time.Second

// Close stops everything, and removes the schema and the topics.
func (r *Rig) Close() (err error) {
	r.Heal()
	r.end()
	err = r.awaitEnd(r.running.Wait, "a transport or a subscriber")
	if r.WriterPool != nil {
		r.WriterPool.Close()
	}
	if r.Pool == nil {
		return err
	}
	defer r.Pool.Close()
	r.Pool.Reset() // The server may have been restarted.
	for _, cleanup := range r.cleanups {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.life), cleanupTimeout)
		err = errors.Join(err, cleanup(ctx))
		cancel()
	}
	return err
}

// Heal ends the networks' faults.
func (r *Rig) Heal() {
	r.ToBroker.Set(proxy.Healthy)
	r.ToDatabase.Set(proxy.Healthy)
}
