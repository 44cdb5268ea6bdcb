package proxy

import (
	"bytes"
	"errors"
	"net"
	"sync"
)

// link is one connection. Its spoilt flag is guarded by the network's lock.
type link struct {
	line           *Line
	client, server net.Conn
	spoilt         bool
}

func (l *link) close() {
	_, _ = l.client.Close(), l.server.Close() // Either may be closed already.
}

func (l *link) run() {
	var directions sync.WaitGroup
	directions.Go(func() { l.carry(l.client, l.server) })
	directions.Go(func() { l.carry(l.server, l.client) })
	directions.Wait()
	n := l.line.network
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.links, l)
}

// carry copies one direction, and then closes its destination.
func (l *link) carry(from, to net.Conn) {
	const chunkBytes, bufferedChunks = 32 << 10, 64 // The buffer stands for the kernels'.
	chunks := make(chan []byte, bufferedChunks)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, chunkBytes); ; {
			size, err := from.Read(buffer)
			if size > 0 {
				chunks <- bytes.Clone(buffer[:size])
			}
			if err != nil {
				if from == l.server && !errors.Is(err, net.ErrClosed) {
					l.line.network.Hangups.Add(1)
				}
				return
			}
		}
	}()
	for chunk := range chunks {
		// A write fails only if the destination has gone, which the other direction passes on.
		switch l.fate(from == l.server) {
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
	l.fate(false) // A stall hides the end too.
	_ = to.Close()
}

// fate waits out a stall, and returns what becomes of a transfer.
func (l *link) fate(isReply bool) Mode {
	n := l.line.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.mode == Stall || n.mode == Cut || n.mode == LoseReplies && isReply {
		n.Struck.Add(1)
	}
	for (n.mode == Stall || l.line.stalled) && !l.line.severed {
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
	l.spoilt = l.spoilt || n.mode != Healthy
	return n.mode
}
