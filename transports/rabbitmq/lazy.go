package rabbitmq

import (
	"context"
	"errors"
	"sync"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
)

// lazyConnection is a connection that is dialled on first use, and replaced when it fails. It is safe for concurrent use.
type lazyConnection struct {
	settings wmamqp.ConnectionConfig
	// dialing is a lock that lets one caller at a time connect. It is a channel because a wait for a mutex cannot be
	// cancelled.
	dialing chan struct{}

	mu     sync.Mutex
	conn   *connection
	closed bool
}

func newLazyConnection(settings wmamqp.ConnectionConfig) *lazyConnection {
	return &lazyConnection{settings: settings, dialing: make(chan struct{}, 1)}
}

var errClosed = errors.New("the publisher or subscriber is closed")

// get returns the connection, and dials a new one if there is none or it has failed. It returns an error while the
// broker is blocking the connection, and after close.
func (l *lazyConnection) get(ctx context.Context) (*connection, error) {
	select {
	case l.dialing <- struct{}{}:
		defer func() { <-l.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	l.mu.Lock()
	conn, closed := l.conn, l.closed
	l.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if conn != nil && conn.alive() {
		return conn, conn.blockedError()
	}
	conn, err := dial(ctx, l.settings)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		conn.close()
		return nil, errClosed
	}
	l.conn = conn
	return conn, nil
}

// close takes at most a second, and is safe to repeat.
func (l *lazyConnection) close() {
	l.mu.Lock()
	conn := l.conn
	l.conn, l.closed = nil, true
	l.mu.Unlock()
	if conn != nil {
		conn.close()
	}
}
