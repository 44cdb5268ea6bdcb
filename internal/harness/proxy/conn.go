package proxy

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// conn makes a pipe look like a socket. Client libraries recognise a dead connection by a socket's errors,
// and some dial the remote address again to cancel a query.
type conn struct {
	net.Conn
	local, remote net.Addr
}

func (c conn) LocalAddr() net.Addr { return c.local }

func (c conn) RemoteAddr() net.Addr { return c.remote }

func (c conn) Read(buffer []byte) (int, error) {
	size, err := c.Conn.Read(buffer)
	return size, c.asSocket("read", err, net.ErrClosed)
}

func (c conn) Write(data []byte) (int, error) {
	size, err := c.Conn.Write(data)
	return size, c.asSocket("write", err, syscall.EPIPE)
}

func (c conn) SetDeadline(at time.Time) error {
	return c.asSocket("set", c.Conn.SetDeadline(at), syscall.EPIPE)
}

func (c conn) SetReadDeadline(at time.Time) error {
	return c.asSocket("set", c.Conn.SetReadDeadline(at), syscall.EPIPE)
}

func (c conn) SetWriteDeadline(at time.Time) error {
	return c.asSocket("set", c.Conn.SetWriteDeadline(at), syscall.EPIPE)
}

// asSocket replaces a closed pipe's error with the error ifClosed, wrapped as a socket would wrap it.
func (c conn) asSocket(operation string, err, ifClosed error) error {
	if errors.Is(err, io.ErrClosedPipe) {
		return &net.OpError{Op: operation, Net: "tcp", Source: c.local, Addr: c.remote, Err: ifClosed}
	}
	return err
}
