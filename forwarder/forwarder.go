// Package forwarder publishes a store's events through a transport, at least once
// and in order per key.
//
// Run one in every replica of a service, or run `outbox relay`. The running
// forwarders, called relays, share the keys evenly and take over from one another.
package forwarder

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

const (
	// storeTimeout is the deadline of each call to the database.
	storeTimeout = 15 * time.Second
	// stopGrace is the time to record acknowledgements, once the last batch is back.
	stopGrace = 5 * time.Second
)

// Store is where events come from: a *store.Store or a *wal.Store.
type Store interface {
	Source() driver.Source
}

// Forwarder moves events from one store to one transport.
type Forwarder struct {
	source    driver.Source
	transport transports.Transport
	config    Config
	log       *journal
	meters    *meters
	env       environment
	sizes     sizes
	// lastRenewed is the term whose lease was renewed last, or nil if a term has ended since.
	lastRenewed atomic.Pointer[term]
}

// New returns a forwarder. It touches neither the database nor the broker.
func New(store Store, transport transports.Transport, config Config) (*Forwarder, error) {
	if store == nil || transport == nil {
		return nil, errors.New("outbox: a forwarder needs a store and a transport")
	}
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	meters, err := newMeters(config, transport.Traits())
	if err != nil {
		return nil, err
	}
	return &Forwarder{
		source: store.Source(), transport: transport, config: config, log: newJournal(config.Logger), meters: meters,
		env: goRuntime{}, sizes: defaultSizes,
	}, nil
}

// Ready returns nil if the forwarder is running, is in touch with the database, and
// finds the broker taking messages. It suits a readiness probe, and not a liveness
// probe: a restart mends no outage.
func (f *Forwarder) Ready(ctx context.Context) error {
	if t := f.lastRenewed.Load(); t == nil || t.lease.remaining(time.Now()) == 0 {
		return errors.New("outbox: the relay holds no lease; it is not running, or cannot use the database")
	}
	ctx, cancel := context.WithTimeout(ctx, f.config.PublishTimeout)
	defer cancel()
	if err := f.transport.Ping(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}

// Run forwards events until ctx ends, riding out database and broker outages. Then
// it waits for the batches in flight, records what was acknowledged, hands its
// shards over and returns nil. That takes milliseconds, and at worst PublishTimeout
// plus five seconds. Close the pool and the transport after it returns.
//
// It returns an error only for what waiting cannot mend, such as a schema that is
// missing or too new. Each call is a relay of its own.
func (f *Forwarder) Run(ctx context.Context) error {
	background := f.env.newGroup()
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	// Calls run under grace, which outlasts ctx: cutting one short would leave its outcome unknown.
	grace, endGrace := context.WithCancel(context.WithoutCancel(ctx))
	defer endGrace()
	background.Go(func() {
		f.env.await(ctx.Done(), time.Time{}, nil, nil)
		f.env.sleep(grace, f.config.PublishTimeout+stopGrace)
		endGrace()
	})
	notified := newSignal()
	if !f.config.PollOnly {
		background.Go(func() { f.listen(ctx, notified) })
	}
	if f.config.Retention != KeepForever {
		background.Go(func() { f.prune(ctx) })
	}
	deadLetters, lastCallback := f.startCallbacks(grace)
	defer lastCallback()

	for failures := 0; f.env.sleep(ctx, f.env.outageDelay(failures)); failures++ {
		session, err := withTimeout(grace, func(ctx context.Context) (driver.Session, error) {
			return f.source.Join(ctx, driver.Member{
				Name: f.config.Name, Lease: f.config.LeaseDuration, BufferBytes: f.config.MaxBufferBytes, Wake: notified.raise, Logger: f.config.Logger,
			})
		})
		if isFatal(err) {
			return err
		}
		if err != nil {
			f.log.database.Failed(err)
			continue
		}
		began := time.Now()
		if err := newTerm(f, session, notified, deadLetters).run(ctx, grace); err != nil {
			f.log.restarting(err)
		}
		f.lastRenewed.Store(nil)
		f.leave(ctx, grace, session)
		if time.Since(began) > retry.MaxOutageDelay {
			failures = 0
		}
	}
	return nil
}

func isFatal(err error) bool {
	return errors.Is(err, outbox.ErrSchemaMissing) || errors.Is(err, outbox.ErrSchemaTooNew) ||
		errors.Is(err, outbox.ErrSchemaConflict) || errors.Is(err, errors.ErrUnsupported)
}

// leave persists unless the relay is stopping, in which case the leases can expire.
func (f *Forwarder) leave(ctx, grace context.Context, session driver.Session) {
	for failures := 1; ; failures++ {
		err := call(grace, session.Leave)
		if err == nil || isFatal(err) {
			return
		}
		f.log.database.Failed(err)
		if !f.env.sleep(ctx, f.env.outageDelay(failures)) {
			return
		}
	}
}

func withTimeout[T any](ctx context.Context, storeCall func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeCall(ctx)
}

func call(ctx context.Context, storeCall func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeCall(ctx)
}
