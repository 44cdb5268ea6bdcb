package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/transports"
)

// connection is an AMQP connection with a pool of channels. The AMQP client's calls cannot be cancelled, so a
// connection keeps hold of its socket: closing the socket makes every waiting call fail.
type connection struct {
	*amqp.Connection
	socket     net.Conn
	wasAborted atomic.Bool
	// pauseReading keeps the client from starting another read of the socket for as long as it is locked.
	pauseReading sync.RWMutex
	// blockedBy is the broker's reason while a memory or disk alarm keeps it from reading this connection, and
	// otherwise nil.
	blockedBy atomic.Pointer[string]
	// confirmedTopics is the set of topics that have had a message confirmed on this connection, and none refused
	// since.
	confirmedTopics sync.Map

	mu sync.Mutex
	// idle holds the channels that no call is using.
	idle []*channel
}

// dial opens a connection and logs in, and gives up when ctx ends. Once dial has returned, ctx has no effect on the
// connection.
func dial(ctx context.Context, settings wmamqp.ConnectionConfig) (*connection, error) {
	config := amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName("outbox")
	if settings.AmqpConfig != nil {
		config = *settings.AmqpConfig
	}
	if config.TLSClientConfig == nil {
		config.TLSClientConfig = settings.TLSConfig
	}
	// The AMQP client changes the TLS settings that it is given. They are the caller's, so it gets a copy.
	config.TLSClientConfig = config.TLSClientConfig.Clone()
	// The AMQP client's automatic recovery is turned off, since it would reopen channels whose confirmations are still
	// outstanding.
	config.Recovery = nil

	c := &connection{}
	open := config.Dial
	if open == nil {
		open = func(network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	stopWatching := func() bool { return true }
	config.Dial = func(network, address string) (_ net.Conn, err error) {
		if c.socket, err = open(network, address); err != nil {
			return nil, err
		}
		stopWatching = context.AfterFunc(ctx, c.abort)
		return pausableSocket{Conn: c.socket, pause: c.pauseReading.RLocker()}, nil
	}
	var err error
	c.Connection, err = amqp.DialConfig(settings.AmqpURI, config)
	stopWatching()
	if err != nil {
		if c.socket != nil {
			c.abort()
		}
		return nil, err
	}
	c.trackAlarms()
	return c, nil
}

// pausableSocket is a socket whose reads wait while something else holds a lock.
type pausableSocket struct {
	net.Conn
	pause sync.Locker
}

func (s pausableSocket) Read(buffer []byte) (int, error) {
	s.pause.Lock()
	s.pause.Unlock() //nolint:staticcheck // A read can last for minutes, and must not keep the lock meanwhile.
	return s.Conn.Read(buffer)
}

// trackAlarms keeps blockedBy up to date in the background, until the connection closes.
func (c *connection) trackAlarms() {
	alarms := c.NotifyBlocked(make(chan amqp.Blocking, 4))
	go func() {
		for alarm := range alarms {
			if alarm.Active {
				c.blockedBy.Store(&alarm.Reason)
			} else {
				c.blockedBy.Store(nil)
			}
		}
	}()
}

// abortOnDeadline aborts the connection if ctx reaches its deadline before stop is called, since nothing else frees a
// call that is waiting for a hung broker.
//
// It leaves the connection alone in two cases. If ctx is cancelled, that is no reason to fail the connection's other
// users. If an alarm is blocking the connection, the broker would not notice it closing, and each new connection would
// leave the broker more duplicates to read once the alarm clears.
func (c *connection) abortOnDeadline(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) && c.blockedError() == nil {
			c.abort()
		}
	})
}

// abort closes the socket without a word to the broker, which fails every call on the connection. It is safe to repeat.
func (c *connection) abort() {
	c.wasAborted.Store(true)
	_ = c.socket.Close() // The socket may be closed already.
}

func (c *connection) alive() bool { return !c.wasAborted.Load() && !c.IsClosed() }

// blockedError returns an error while an alarm keeps the broker from reading this connection, and otherwise nil.
func (c *connection) blockedError() error {
	if reason := c.blockedBy.Load(); reason != nil {
		return fmt.Errorf("RabbitMQ is blocking publishers (%s); clear its memory or disk alarm", *reason)
	}
	return nil
}

// close closes the connection in good order if the broker answers within a second, and aborts it otherwise.
func (c *connection) close() {
	const timeout = time.Second
	abortTimer := time.AfterFunc(timeout, c.abort)
	defer abortTimer.Stop()
	_ = c.CloseDeadline(time.Now().Add(timeout)) // No message's outcome depends on a clean close.
	c.abort()
}

// takeChannel returns an idle channel that is still open, or else a new one.
func (c *connection) takeChannel() (*channel, error) {
	c.mu.Lock()
	for len(c.idle) > 0 {
		last := c.idle[len(c.idle)-1]
		c.idle = c.idle[:len(c.idle)-1]
		if !last.IsClosed() {
			c.mu.Unlock()
			return last, nil
		}
	}
	c.mu.Unlock()
	return openChannel(c.Connection)
}

// withChannel lends use a channel, and returns use's error. The channel goes back to the pool after a success, and is
// closed after a failure.
func (c *connection) withChannel(use func(*channel) error) error {
	ch, err := c.takeChannel()
	if err != nil {
		return err
	}
	if err := use(ch); err != nil {
		_ = ch.Close() // The broker has usually closed the channel already, and err says why.
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, ch)
	return nil
}

// unavailable wraps a connection's error in [transports.ErrUnavailable], with the cure if one is known.
func unavailable(err error) error {
	switch reason, _ := errors.AsType[*amqp.Error](err); {
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("%w: RabbitMQ refused the login; check the user name and password: %w",
			transports.ErrUnavailable, err)
	case errors.Is(err, amqp.ErrVhost), reason != nil && reason.Code == amqp.NotAllowed:
		// The client reports every refusal to open a virtual host alike, without the broker's reason.
		return fmt.Errorf("%w: check the virtual host in the URL's path, the user's permissions on it, "+
			"and the connection limit of each: %w", transports.ErrUnavailable, err)
	case reason != nil && strings.Contains(reason.Reason, amqp.ErrFrameTooLarge.Reason):
		// A port that expects TLS answers with a TLS alert, which the client reads as the header of a huge AMQP frame.
		return fmt.Errorf("%w: the answer is not AMQP; check the port, and whether it needs amqps://: %w",
			transports.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}
