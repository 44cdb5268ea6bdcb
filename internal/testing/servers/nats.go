package servers

import (
	"context"
	"strconv"
)

// NATS is a private NATS server with JetStream, for the tests of the custom transport in examples/nats.
type NATS struct {
	*Process
	port int
}

// StartNATS starts a server. Settings are its command-line arguments.
func StartNATS(ctx context.Context, settings ...string) (*NATS, error) {
	program, err := Locate("nats/usr/sbin/nats-server", "nats-server")
	if err != nil {
		return nil, err
	}
	p, err := newProcess("nats", nil)
	if err != nil {
		return nil, err
	}
	server := &NATS{Process: p}
	return server, p.Launch(ctx, func() error {
		err := ReservePorts(ctx, &server.port)
		p.Args = []string{program, "--addr", Loopback, "--port", strconv.Itoa(server.port), "--jetstream", "--store_dir", p.Dir}
		p.Args = append(p.Args, settings...)
		p.Ready = Accepting(server.port)
		return err
	})
}

// URL connects without TLS or authentication.
func (s *NATS) URL() string { return "nats://" + Address(s.port) }
