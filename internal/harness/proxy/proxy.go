// Package proxy stands between clients and their servers, and fails as a network does. Clients use it
// as their dial function and it opens no port, so it works under TLS and for every node of a cluster.
//
// A [Network] leads to one service, and its faults hit every connection. A [Client] stands for one
// process on that network, and its faults hit only that process's connections:
//
//	var toBroker proxy.Network
//	relay := toBroker.NewClient() // The relay connects with relay.Dial.
//	toBroker.Set(proxy.Stall)     // No bytes move, for any client.
//	toBroker.Set(proxy.Healthy)   // The bytes that were held back arrive.
//	relay.Sever()                 // To the broker, the relay's process has died.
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

// The modes of a network.
const (
	Healthy Mode = iota
	// Cut refuses new connections, and ends each open one halfway through its next transfer.
	Cut
	// Stall holds traffic back, and delivers it late, even if its sender has gone.
	Stall
	// LoseReplies lets requests through, and drops what comes back.
	LoseReplies
)

// Network is the way to one service. The zero value is healthy. It is safe for concurrent use.
type Network struct {
	// Hits counts the transfers that a faulty mode has affected, which shows that the fault took effect.
	Hits atomic.Int64
	// Hangups counts the connections that a server has ended.
	Hangups atomic.Int64

	// mu guards the fields below, and also Client.stalled, Client.severed and link.damaged. A link is one proxied connection.
	mu   sync.Mutex
	mode Mode
	// changed is closed to wake the stalled transfers. It is nil while none waits.
	changed chan struct{}
	links   map[*link]bool
}

// Set changes the mode. It closes the connections that have lost bytes, since their protocols cannot
// carry on. Leaving Cut closes all connections, also those that were idle.
func (n *Network) Set(mode Mode) {
	n.change(func() {
		for l := range n.links {
			if n.mode == Cut || l.damaged {
				l.close()
			}
		}
		n.mode = mode
	})
}

// change calls apply under the lock, and then has the stalled transfers look at the network again.
func (n *Network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// Client is one process's connections through a network.
type Client struct {
	network          *Network
	stalled, severed bool
}

// NewClient returns a client that has no connections yet.
func (n *Network) NewClient() *Client { return &Client{network: n} }

// Stall holds back or releases the client's traffic, as when its process is frozen or resumed.
func (c *Client) Stall(stalled bool) { c.network.change(func() { c.stalled = stalled }) }

// Sever closes the client's connections and refuses its new ones for good, as when its process is killed.
func (c *Client) Sever() {
	c.network.change(func() {
		c.severed = true
		for l := range c.network.links {
			if l.owner == c {
				l.close()
			}
		}
	})
}

var errRefused = errors.New("refused by an injected fault")

// Dial connects to an address through the network. It fails while the network is cut, and once the client is severed.
func (c *Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	n := c.network
	server, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.severed || n.mode == Cut {
		refused := &net.OpError{Op: "dial", Net: network, Addr: server.RemoteAddr(), Err: errRefused}
		return nil, errors.Join(refused, server.Close())
	}
	callerEnd, proxyEnd := net.Pipe()
	added := &link{owner: c, client: proxyEnd, server: server}
	if n.links == nil {
		n.links = map[*link]bool{}
	}
	n.links[added] = true
	go added.run()
	return conn{callerEnd, server.LocalAddr(), server.RemoteAddr()}, nil
}
