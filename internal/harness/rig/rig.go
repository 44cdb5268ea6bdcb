// Package rig is the test bed of the conformance suite and of `outbox compare`. A rig is one run:
// it has a scratch outbox (its sandbox) and topics of its own, starts writers, relays and consumers
// on them, and records what they do in a journal, which package history judges at the end.
//
//	r, err := rig.Open(ctx, config)
//	defer r.Close()
//	relay, err := r.StartRelay("relay-1")
//	r.StartConsumer()
//	r.Write(ctx, r.WriterPool.BeginNative, rig.Write{Keys: []int{0, 0, 7}})
//	r.ToBroker.Set(proxy.Cut)
//	verdict, err := r.Finish(ctx, []rig.Relay{relay}, history.Options{AllowDuplicates: true})
//
// A key here is a small number that stands for one aggregate. An event is settled once a consumer has
// received it, or with an inbox has committed its effect, or once an operator has discarded it.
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

	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

// spareKeys is how many extra keys there are beyond the Config.Keys ordinary ones. [Rig.Key] never picks them, and each
// has a connection to spare in the writers' pool, so a scenario can write to them without waiting for the other writers.
const spareKeys = 2

// cleanupTimeout bounds the removal of the sandbox, and of each topic.
const cleanupTimeout = 30 * time.Second

// Config holds a rig's settings.
type Config struct {
	Database sandbox.Provider
	Broker   target.Broker
	// Topics and Keys are how many there are of each. The keys are spread evenly over the topics.
	Topics, Keys int
	// Writers is the most transactions that are open at once, apart from those on the spare keys.
	Writers int
	// Patience is how long any wait may go without progress before it fails.
	Patience time.Duration
	// Relay is every relay's settings, apart from its name and logger.
	Relay forwarder.Config
	// WAL, if set, makes relays read the write-ahead log. A change applies to the relays that start after it.
	WAL *wal.Config
	// Neighbours, if set, names other rigs on the same database. Each relay then serves their outboxes too, as tenants.
	Neighbours []string
	// Direct bypasses the proxies that inject network faults (Rig.ToBroker and Rig.ToDatabase),
	// so that they cost nothing in a measurement. No network fault can then be injected.
	Direct bool

	// Forward, if set, runs in the place of our forwarder, so that tests can show that a flawed relay is caught.
	Forward func(ctx context.Context, pool sandbox.Pool, transport transports.Transport) error
	// StartExternalRelay, if set, starts each relay in a process of its own, on the sandbox that its argument name identifies.
	StartExternalRelay func(name string, settings forwarder.Config) (Relay, error)
}

// Rig is one run. The caller must close it.
type Rig struct {
	Config
	// Name is the sandbox's name, and the prefix of each topic's name.
	Name       string
	TopicNames []string
	// Sandbox has connections of its own, which no network fault reaches.
	Sandbox sandbox.Sandbox
	// WriterPool holds the writers' connections.
	WriterPool sandbox.Pool
	// ToBroker carries the relays' and consumers' connections, and ToDatabase the relays' and writers'.
	ToBroker, ToDatabase proxy.Network
	Journal              *Journal
	Publishing           Publishing
	// Hooks apply to the consumers that have an inbox.
	Hooks Hooks

	// logger writes warnings to recentLog, which is quoted when a wait fails.
	logger    *slog.Logger
	recentLog logTail
	// metrics collects the relays' metrics, but only in a run that reads the WAL.
	metrics *metric.ManualReader
	// transactions counts the transactions that have begun, and so gives each a number.
	transactions atomic.Int64
	// relayHasDialed is set once a relay's transport has called the dial function that it was given.
	relayHasDialed atomic.Bool
	// hasEffects is set once a consumer with an inbox has started.
	hasEffects atomic.Bool
	// unreadMarkers has the ids of the closing markers that the consumer has yet to read, as its keys.
	unreadMarkers sync.Map
	// lifetime is the context of the relays and consumers. Close cancels it, and then waits for
	// their goroutines, which running counts.
	lifetime context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	cleanups []func(context.Context) error
}

// Open creates the sandbox and the topics. On failure it removes what it has made.
func Open(ctx context.Context, config Config) (*Rig, error) {
	r := &Rig{
		Config:  config,
		Name:    "outbox_trial_" + strings.ToLower(rand.Text()[:10]),
		Journal: newJournal(),
		metrics: metric.NewManualReader(),
	}
	r.logger = slog.New(slog.NewTextHandler(&r.recentLog, &slog.HandlerOptions{Level: slog.LevelWarn}))
	if config.WAL != nil {
		r.Relay.MeterProvider = metric.NewMeterProvider(metric.WithReader(r.metrics))
	}
	r.lifetime, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	// The caller's context is checked only between steps. A creation that was cancelled halfway
	// could take effect on the server after Close had removed everything.
	setUp, cancel := context.WithTimeout(r.lifetime, max(config.Patience, cleanupTimeout))
	defer cancel()
	err := r.createSandbox(setUp)
	for i := 0; i < config.Topics && err == nil && ctx.Err() == nil; i++ {
		err = r.createTopic(setUp, fmt.Sprint(r.Name, "_", i))
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Rig) createSandbox(ctx context.Context) (err error) {
	if r.Sandbox, err = r.Database.NewSandbox(r.Name); err != nil {
		return err
	}
	r.cleanups = append(r.cleanups, r.Sandbox.Drop)
	if err := r.Sandbox.Create(ctx, r.Keys+spareKeys); err != nil {
		return err
	}
	r.WriterPool, err = r.Sandbox.NewPool(r.Writers+spareKeys, r.dialer(r.ToDatabase.NewClient()))
	return err
}

// createTopic arranges for the topic's deletion even if its creation fails, since that may have half succeeded.
func (r *Rig) createTopic(ctx context.Context, topic string) error {
	createErr := r.Broker.CreateTopic(ctx, topic)
	r.TopicNames = append(r.TopicNames, topic)
	r.cleanups = append(r.cleanups, func(ctx context.Context) error {
		if r.Broker.DeleteTopic == nil {
			return nil
		}
		if err := r.Broker.DeleteTopic(ctx, topic); err != nil && createErr == nil {
			return fmt.Errorf("delete the topic %s by hand: %w", topic, err)
		}
		return nil
	})
	if createErr != nil {
		return fmt.Errorf("create a topic: %w", createErr)
	}
	return nil
}

var directDial = (&net.Dialer{Timeout: 5 * time.Second}).DialContext

// dialer returns the client's dial function, or one that bypasses the proxy if Config.Direct is set.
func (r *Rig) dialer(client *proxy.Client) target.Dial {
	if r.Direct {
		return directDial
	}
	return client.Dial
}

// Close stops the relays and consumers, and removes the sandbox and the topics.
func (r *Rig) Close() error {
	r.Heal()
	r.cancel()
	err := r.awaitEnd(r.running.Wait, "a transport or a subscriber")
	if r.WriterPool != nil {
		r.WriterPool.Close()
	}
	for _, cleanup := range r.cleanups {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.lifetime), cleanupTimeout)
		err = errors.Join(err, cleanup(ctx))
		cancel()
	}
	return err
}

// Heal ends the faults of both networks.
func (r *Rig) Heal() {
	r.ToBroker.Set(proxy.Healthy)
	r.ToDatabase.Set(proxy.Healthy)
}
