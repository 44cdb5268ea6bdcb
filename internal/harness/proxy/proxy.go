// Package proxy stands between clients and their servers, and fails as a network does. It is
// a dial function and opens no port, so it works under TLS and for every node of a cluster.
package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Mode is what a network does with traffic.
type Mode int

// The modes.
const (
	Healthy Mode = iota
	// Cut refuses new connections, and ends the others halfway through their next transfer.
	Cut
	// Stall holds traffic back, and delivers it late, even if its sender has gone.
	Stall
	// LoseReplies lets requests through, and drops what comes back.
	LoseReplies
)

// Network is the way to one service. The zero value is healthy. It is safe for concurrent use.
type Network struct {
	// Struck counts the transfers that a mode has hit, and Hangups the connections that a server has ended.
	Struck, Hangups atomic.Int64

	mu      sync.Mutex
	mode    Mode
	changed chan struct{}
	links   map[*link]bool
}

// Set changes the mode. Leaving one that loses bytes ends the connections that it has spoilt.
func (n *Network) Set(mode Mode) {
	n.change(func() {
		for l := range n.links {
			if n.mode == Cut || l.spoilt {
				l.close()
			}
		}
		n.mode = mode
	})
}

func (n *Network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// Line is one process's connections to a network.
type Line struct {
	network          *Network
	stalled, severed bool
}

// Line returns a new line.
func (n *Network) Line() *Line { return &Line{network: n} }

// Stall holds or frees this line's traffic, as when its process is frozen.
func (l *Line) Stall(stalled bool) { l.network.change(func() { l.stalled = stalled }) }

// Sever ends this line for good, as when its process is killed.
func (l *Line) Sever() {
	l.network.change(func() {
		l.severed = true
		for open := range l.network.links {
			if open.line == l {
				open.close()
			}
		}
	})
}

var errRefused = errors.New("refused by an injected fault")

// Dial connects through the line.
func (l *Line) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	n := l.network
	server, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.severed || n.mode == Cut {
		return nil, errors.Join(&net.OpError{Op: "dial", Net: network, Addr: server.RemoteAddr(), Err: errRefused}, server.Close())
	}
	theirs, ours := net.Pipe()
	added := &link{line: l, client: ours, server: server}
	if n.links == nil {
		n.links = map[*link]bool{}
	}
	n.links[added] = true
	go added.run()
	return conn{theirs, server.LocalAddr(), server.RemoteAddr()}, nil
}
