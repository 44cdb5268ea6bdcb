package rig

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/store/wal"
	"github.com/outbox/outbox/transports"
)

// Relay is a running relay.
type Relay interface {
	// Stop ends it cleanly.
	Stop() error
	// Kill ends it at once, with no last word to either server.
	Kill()
	// Freeze suspends it until Resume.
	Freeze(ctx context.Context) error
	Resume()
}

// StartRelay starts a relay, which Close stops if nothing else has.
func (r *Rig) StartRelay(name string) (Relay, error) {
	settings := r.Relay
	settings.Name, settings.Logger = name, r.logger.With("relay", name)
	if r.Config.StartRelay != nil {
		relay, err := r.Config.StartRelay(r.Schema, settings)
		if err == nil {
			r.running.Go(func() {
				<-r.life.Done()
				relay.Kill()
			})
		}
		return relay, err
	}
	relay := &localRelay{rig: r, lines: [2]*proxy.Client{r.ToDatabase.NewClient(), r.ToBroker.NewClient()}, stopped: make(chan struct{})}
	pool, err := r.newPool(4, r.dialer(relay.lines[0]))
	if err != nil {
		return nil, err
	}
	dial := r.dialer(relay.lines[1])
	transport, err := r.Broker.Open(func(ctx context.Context, network, address string) (net.Conn, error) {
		r.relaysDial.Store(true)
		return dial(ctx, network, address)
	})
	if err != nil {
		pool.Close()
		return nil, fmt.Errorf("open the transport: %w", err)
	}
	relay.gate = &gate{Transport: transport, sends: &r.Sends, timeout: settings.PublishTimeout}
	ctx, stop := context.WithCancel(r.life)
	relay.stop = stop
	log := r.WAL
	context.AfterFunc(ctx, relay.Resume)
	r.running.Go(func() {
		defer pool.Close()
		defer closeTransport(transport)
		defer close(relay.stopped)
		if relay.err = r.forward(ctx, pool, relay.gate, settings, log); relay.err != nil {
			settings.Logger.ErrorContext(ctx, "the relay ended", "cause", relay.err)
		}
	})
	return relay, nil
}

// RelaysDial reports whether any relay's transport has connected through ToBroker.
func (r *Rig) RelaysDial() bool { return r.relaysDial.Load() }

func (r *Rig) forward(ctx context.Context, pool *pgxpool.Pool, transport transports.Transport, settings forwarder.Config, log *wal.Config) error {
	if r.Forward != nil {
		return r.Forward(ctx, pool, r.Schema, transport)
	}
	events, err := r.newStore(pool)
	if err != nil {
		return err
	}
	var from forwarder.Store = events
	if log != nil {
		if from, err = wal.New(events, *log); err != nil {
			return err
		}
	}
	relay, err := forwarder.New(from, transport, settings)
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

func closeTransport(transport transports.Transport) {
	if closer, ok := transport.(io.Closer); ok {
		_ = closer.Close() // Its connections may have been cut.
	}
}

// localRelay runs in this process, since a transport comes as a Go function. To its
// servers, severing its lines is the same as killing a process.
type localRelay struct {
	rig     *Rig
	lines   [2]*proxy.Client
	gate    *gate
	stop    context.CancelFunc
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
	l.gate.dead.Store(true)
	for _, line := range l.lines {
		line.Sever()
	}
	l.stop()
}

// Freeze picks the worst moment: a batch has been read, and goes out when the relay wakes.
func (l *localRelay) Freeze(ctx context.Context) error {
	l.gate.frozen.Store(&freeze{thaw: make(chan struct{})})
	err := l.rig.Await(ctx, "the relay to have a batch in hand", l.gate.frozen.Load().struck.Load)
	for _, line := range l.lines {
		line.Stall(true)
	}
	return err
}

func (l *localRelay) Resume() {
	for _, line := range l.lines {
		line.Stall(false)
	}
	if frozen := l.gate.frozen.Swap(nil); frozen != nil {
		close(frozen.thaw)
	}
}
