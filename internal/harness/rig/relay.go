package rig

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

// Relay is a running relay.
type Relay interface {
	// Stop ends the relay cleanly, and waits for that.
	Stop() error
	// Kill ends the relay at once, as SIGKILL would: it tells neither the database nor the broker.
	Kill()
	// Freeze suspends the relay until Resume, as SIGSTOP would.
	Freeze(ctx context.Context) error
	Resume()
}

// StartRelay starts a relay, which [Rig.Close] stops if nothing else has.
func (r *Rig) StartRelay(name string) (Relay, error) {
	settings := r.Relay
	settings.Name = name
	settings.Logger = r.logger.With("relay", name)
	if r.StartExternalRelay == nil {
		return r.startLocalRelay(settings)
	}
	relay, err := r.StartExternalRelay(r.Name, settings)
	if err == nil {
		r.running.Go(func() {
			<-r.lifetime.Done()
			relay.Kill()
		})
	}
	return relay, err
}

func (r *Rig) startLocalRelay(settings forwarder.Config) (Relay, error) {
	const connections = 4
	toDatabase, toBroker := r.ToDatabase.NewClient(), r.ToBroker.NewClient()
	pool, err := r.Sandbox.NewPool(connections, r.dialer(toDatabase))
	if err != nil {
		return nil, err
	}
	dial := r.dialer(toBroker)
	transport, err := r.Broker.Open(func(ctx context.Context, network, address string) (net.Conn, error) {
		r.relayHasDialed.Store(true)
		return dial(ctx, network, address)
	})
	if err != nil {
		pool.Close()
		return nil, fmt.Errorf("open the transport: %w", err)
	}
	ctx, stop := context.WithCancel(r.lifetime)
	relay := &localRelay{
		rig:       r,
		clients:   []*proxy.Client{toDatabase, toBroker},
		transport: &faultyTransport{Transport: transport, publishing: &r.Publishing, publishTimeout: settings.PublishTimeout},
		stop:      stop,
		stopped:   make(chan struct{}),
	}
	context.AfterFunc(ctx, relay.Resume) // A relay that is frozen must be resumed before it can stop.
	walConfig := r.WAL                   // This is a copy, since the caller may change r.WAL while the relay starts.
	r.running.Go(func() {
		defer pool.Close()
		defer closeTransport(transport)
		defer close(relay.stopped)
		if relay.err = r.forward(ctx, pool, relay.transport, settings, walConfig); relay.err != nil {
			settings.Logger.ErrorContext(ctx, "the relay ended", "cause", relay.err)
		}
	})
	return relay, nil
}

// RelaysUseProxy reports whether any relay's transport has connected through Rig.ToBroker,
// the proxy that injects network faults. If none has, those faults cannot reach the relays.
func (r *Rig) RelaysUseProxy() bool { return r.relayHasDialed.Load() }

// forward runs a forwarder until ctx ends. The forwarder reads the write-ahead log, or the outbox table if walConfig is nil.
func (r *Rig) forward(
	ctx context.Context, pool sandbox.Pool, transport transports.Transport, settings forwarder.Config, walConfig *wal.Config,
) (err error) {
	if r.Forward != nil {
		return r.Forward(ctx, pool, transport)
	}
	if len(r.Neighbours) > 0 {
		return r.forwardTenants(ctx, pool, transport, settings)
	}
	var source forwarder.Store = pool.Store()
	if walConfig != nil {
		if source, err = wal.New(pool.Store(), *walConfig); err != nil {
			return err
		}
	}
	relay, err := forwarder.New(source, transport, settings)
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// forwardTenants runs one forwarder for this rig's outbox and its neighbours', until ctx ends.
func (r *Rig) forwardTenants(
	ctx context.Context, pool sandbox.Pool, transport transports.Transport, settings forwarder.Config,
) error {
	tenants, err := pool.Store().Tenants(append([]string{r.Name}, r.Neighbours...)...)
	if err != nil {
		return err
	}
	relay, err := forwarder.NewForTenants(tenants, transport, settings)
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

func closeTransport(transport transports.Transport) {
	if closer, ok := transport.(io.Closer); ok {
		_ = closer.Close() // A fault may have cut the transport's connections.
	}
}

// localRelay is a relay in this process, where it must run because a user's transport comes as a Go function.
// To the database and the broker, severing or stalling its connections looks like killing or freezing a process.
type localRelay struct {
	rig *Rig
	// clients hold the relay's connections to the database and to the broker.
	clients   []*proxy.Client
	transport *faultyTransport
	stop      context.CancelFunc
	// stopped is closed once the forwarder has returned, and err then holds its result.
	stopped chan struct{}
	err     error
}

func (l *localRelay) Stop() error {
	l.stop()
	if err := l.rig.awaitEnd(func() { <-l.stopped }, "a relay's transport"); err != nil {
		return err
	}
	return l.err
}

func (l *localRelay) Kill() {
	l.transport.killed.Store(true)
	for _, client := range l.clients {
		client.Sever()
	}
	l.stop()
}

// Freeze suspends the relay at the worst moment: when it has read a batch and not yet sent it.
// Once resumed, the relay sends that batch, although another relay may have taken over its keys.
func (l *localRelay) Freeze(ctx context.Context) error {
	frozen := &freeze{resumed: make(chan struct{})}
	l.transport.frozen.Store(frozen)
	err := l.rig.Await(ctx, "the relay to have a batch in hand", frozen.holdsBatch.Load)
	for _, client := range l.clients {
		client.Stall(true)
	}
	return err
}

func (l *localRelay) Resume() {
	for _, client := range l.clients {
		client.Stall(false)
	}
	if frozen := l.transport.frozen.Swap(nil); frozen != nil {
		close(frozen.resumed)
	}
}
