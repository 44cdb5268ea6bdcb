package forwarder

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/outbox/outbox/internal/broker/routes"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/source"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/routing"
)

// stopGrace is how long a relay (a running forwarder) that is stopping has, beyond PublishTimeout, to
// record its last batches as published and give its work up to the other relays.
const stopGrace = 5 * time.Second

// Store is where events come from: a *store.Store or a *wal.Store.
type Store interface {
	Source() source.Source
}

// Forwarder moves events from one store to one transport.
type Forwarder struct {
	source    driver.Source
	transport transports.Transport
	parts     transportParts
	config    Config
	log       *relayLog
	telemetry *telemetry
	setup     driver.RelaySetup
	// tenant is the schema, and budget the memory that it shares with others, if a [TenantForwarder] has made this forwarder.
	tenant string
	budget *budget
	// joinFailure is why the latest try to join the other relays failed, or nil.
	joinFailure atomic.Pointer[string]
	// env and sizes are fields so that the simulation in the tests can replace them.
	env   environment
	sizes sizes
	// lastRenewed is the session whose lease was renewed last, for Ready to check. It is nil if a session has ended since. A
	// session is one spell of membership among the relays, and its lease is its timed claim on some shards, or groups of keys.
	lastRenewed atomic.Pointer[term]
}

// New returns a forwarder, or an error that names a setting which is not valid. It touches neither the database
// nor the broker.
func New(store Store, transport transports.Transport, config Config) (*Forwarder, error) {
	if store == nil || transport == nil {
		return nil, errors.New("outbox: a forwarder needs a store and a transport")
	}
	f, err := newForwarder(store.Source(), transport, config)
	switch {
	case err != nil:
		return nil, err
	case driver.RelaySetup{Routes: f.setup.Routes}.NamesTenants():
		return nil, fmt.Errorf("outbox: %s in a route needs --schemas or NewForTenants; "+
			"for one outbox, write the name itself", routes.TenantPlaceholder)
	case f.setup.NamesTenants(): // It may be meant as it stands, as a Redis Cluster's hash tag.
		f.config.Logger.Warn("outbox: {tenant} in the topic prefix is replaced only under --schemas or NewForTenants")
	}
	return f, nil
}

func newForwarder(source driver.Source, transport transports.Transport, config Config) (*Forwarder, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, err
	}
	telemetry, err := newTelemetry(config, transport.Traits())
	if err != nil {
		return nil, err
	}
	parts := partsOf(transport)
	return &Forwarder{
		source: source, transport: transport, parts: parts, config: config, setup: describeSetup(transport, config),
		log: newRelayLog(config.Logger, len(parts.all)), telemetry: telemetry, env: goRuntime{}, sizes: defaultSizes,
	}, nil
}

// describeSetup returns what the relay's reports say of its settings.
func describeSetup(transport transports.Transport, config Config) driver.RelaySetup {
	setup := driver.RelaySetup{TopicPrefix: config.TopicPrefix, KeepsHistory: config.Retention != KeepNothing}
	if router, isRouter := transport.(interface{ Routes() []routing.Route }); isRouter {
		for _, route := range router.Routes() {
			setup.Routes = append(setup.Routes, routes.Route(route))
		}
	}
	return setup
}

// Ready returns nil if the forwarder is running, is in touch with the database, and
// finds the broker taking messages. It suits a readiness probe, and not a liveness
// probe: a restart mends no outage.
func (f *Forwarder) Ready(ctx context.Context) error {
	if t := f.lastRenewed.Load(); t == nil || t.lease.remaining(time.Now()) == 0 {
		return errors.New("outbox: the relay holds no lease; it is not running, or cannot use the database")
	}
	return f.pingBroker(ctx)
}

func (f *Forwarder) pingBroker(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, f.config.PublishTimeout)
	defer cancel()
	if err := f.transport.Ping(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}

// Run forwards events until ctx ends, riding out database and broker outages. Then it waits for the batches in flight,
// acknowledges what was published, hands its share of the keys over to the other relays and returns nil. That takes
// milliseconds, and at worst PublishTimeout plus five seconds. Close the database pool and the transport after it returns.
//
// It returns an error only for what waiting cannot mend, such as a schema that is missing or too new. Each
// call to Run counts as a separate relay, with its own share of the keys.
func (f *Forwarder) Run(ctx context.Context) error {
	background := f.env.newGroup()
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	grace, endGrace := f.graceAfter(ctx)
	defer endGrace()
	listener := newListener()
	background.Go(func() { f.listen(ctx, listener) })
	if f.config.Retention != KeepForever {
		background.Go(func() { f.prune(ctx) })
	}
	deadLetters, finishCallbacks := f.startCallbacks(grace)
	defer finishCallbacks()
	return f.relay(ctx, grace, listener, deadLetters)
}

// graceAfter returns the context for calls to the store and the broker. It ends a while after ctx does,
// since a call that is cut short has an unknown outcome. The caller must call end.
func (f *Forwarder) graceAfter(ctx context.Context) (grace context.Context, end func()) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	timer := f.env.newGroup()
	timer.Go(func() {
		f.env.await(ctx.Done(), time.Time{}, nil, nil)
		f.env.sleep(grace, f.config.PublishTimeout+stopGrace)
		cancel()
	})
	return grace, func() {
		stop()
		cancel()
		timer.Wait()
	}
}

// relay joins the other relays and forwards events, and joins again whenever its session has ended. It returns
// nil when ctx ends, or an error that waiting cannot mend.
func (f *Forwarder) relay(ctx, grace context.Context, listener *listener, deadLetters chan<- DeadLetter) error {
	for failures := 0; f.env.sleep(ctx, f.env.outageDelay(failures)); failures++ {
		session, err := f.join(grace, listener.notified)
		f.joinFailure.Store(nil)
		if err != nil {
			f.joinFailure.Store(new(retry.Reason(err)))
		}
		if isFatal(err) {
			return err
		}
		if err != nil {
			f.log.database.Failed(err)
			continue
		}
		began := time.Now()
		// Joining checks the schema, so if a change to the schema ends the session, the next join returns the error.
		if err := newTerm(f, session, listener, deadLetters).run(ctx, grace); err != nil {
			f.log.restarting(err)
		}
		f.lastRenewed.Store(nil)
		f.leave(ctx, grace, session)
		if time.Since(began) > retry.MaxOutageDelay {
			failures = 0 // Only sessions that keep ending quickly make the relay wait longer before it joins again.
		}
	}
	return nil
}

func (f *Forwarder) join(ctx context.Context, notified signal) (driver.Session, error) {
	member := driver.Member{
		Name: f.config.Name, Lease: f.config.LeaseDuration, BufferBytes: f.config.MaxBufferBytes,
		Wake: notified.raise, Logger: f.config.Logger,
	}
	return query(ctx, func(ctx context.Context) (driver.Session, error) { return f.source.Join(ctx, member) })
}

// leave ends a session, which frees its shards and keeps any write of the session that returned an error
// from still taking effect later. It tries until it succeeds, unless the error is fatal or ctx has ended.
// If it gives up, the shards are freed when the lease expires.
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
