package servers

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Password is the password of every private server. They listen on loopback only.
const Password = "outbox-test-password"

// Loopback is the only address that private servers listen on.
const Loopback = "127.0.0.1"

// reservations keeps a UDP socket open on each port handed out, for the life of this process. Other test
// processes fail to bind the same socket and choose another port, even while this port's server is down.
var reservations struct {
	sync.Mutex
	sockets []net.PacketConn
}

// ReservePorts sets each of ports to a free port. They are from below the ephemeral range,
// so that no outgoing connection can take a server's port while that server restarts.
func ReservePorts(ctx context.Context, ports ...*int) error {
	reservations.Lock()
	defer reservations.Unlock()
	var config net.ListenConfig
	for range 1000 {
		if len(ports) == 0 {
			return nil
		}
		port := 12000 + rand.IntN(18000) //nolint:gosec // A port number is no secret.
		socket, err := config.ListenPacket(ctx, "udp", Address(port))
		if err != nil {
			continue
		}
		reservations.sockets = append(reservations.sockets, socket)
		if listener, err := config.Listen(ctx, "tcp", Address(port)); err == nil && listener.Close() == nil {
			*ports[0] = port
			ports = ports[1:]
		}
	}
	return errors.New("found no free port on loopback")
}

// UnusedAddress returns a loopback address that no private server will listen on.
func UnusedAddress(ctx context.Context) (string, error) {
	var port int
	err := ReservePorts(ctx, &port)
	return Address(port), err
}

// Address returns the loopback address with this port.
func Address(port int) string { return net.JoinHostPort(Loopback, strconv.Itoa(port)) }

// Accepting returns a check for [Process.Ready] that passes once the port accepts a TCP connection.
func Accepting(port int) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", Address(port))
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
