package proxy

import (
	"bytes"
	"errors"
	"net"
	"sync"
)

// link is one proxied connection: a pipe to the client, and a socket to the server.
type link struct {
	owner          *Client
	client, server net.Conn
	// damaged is set once a fault has dropped some of the link's bytes. The network's lock guards it.
	damaged bool
}

func (l *link) close() {
	_, _ = l.client.Close(), l.server.Close() // Either may be closed already.
}

// run copies both directions until they have ended, and then removes the link from its network.
func (l *link) run() {
	var directions sync.WaitGroup
	directions.Go(func() { l.carry(l.client, l.server) })
	directions.Go(func() { l.carry(l.server, l.client) })
	directions.Wait()
	n := l.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.links, l)
}

// carry copies one direction, applying the network's mode (healthy, or one of its faults) to
// each chunk, and then closes the destination.
func (l *link) carry(from, to net.Conn) {
	// The channel stands in for the kernels' socket buffers, which take a sender's bytes during a stall.
	const chunkBytes, bufferedChunks = 32 << 10, 64
	chunks := make(chan []byte, bufferedChunks)
	go func() {
		defer close(chunks)
		buffer := make([]byte, chunkBytes)
		for {
			size, err := from.Read(buffer)
			if size > 0 {
				chunks <- bytes.Clone(buffer[:size])
			}
			if err != nil {
				if from == l.server && !errors.Is(err, net.ErrClosed) {
					l.owner.network.Hangups.Add(1)
				}
				return
			}
		}
	}()
	for chunk := range chunks {
		// Write errors are ignored. A write fails only if the destination has gone, and the copy in
		// the other direction then closes the sender's connection.
		switch l.awaitMode(from == l.server) {
		case Healthy:
			_, _ = to.Write(chunk)
		case Cut:
			if to == l.server {
				_, _ = to.Write(chunk[:len(chunk)/2])
			}
			l.close()
		default:
		}
	}
	l.awaitMode(false) // A stall also delays the news that the sender has closed.
	_ = to.Close()
}

// awaitMode waits out any stall, and returns the mode that applies to one transfer.
func (l *link) awaitMode(isReply bool) Mode {
	n := l.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.mode == Stall || n.mode == Cut || n.mode == LoseReplies && isReply {
		n.Hits.Add(1)
	}
	for (n.mode == Stall || l.owner.stalled) && !l.owner.severed {
		if n.changed == nil {
			n.changed = make(chan struct{})
		}
		changed := n.changed
		n.mu.Unlock()
		<-changed
		n.mu.Lock()
	}
	if n.mode == LoseReplies && !isReply {
		return Healthy
	}
	l.damaged = l.damaged || n.mode != Healthy
	return n.mode
}
