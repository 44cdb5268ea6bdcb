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

// connection is an AMQP connection whose calls can be cut short.
type connection struct {
	*amqp.Connection
	socket net.Conn
	wasCut atomic.Bool
	// blockedBy is the broker's reason, while an alarm keeps it from reading.
	blockedBy atomic.Pointer[string]
	// working holds the topics whose last message on this connection was confirmed.
	working sync.Map

	mu   sync.Mutex
	idle []*channel
}

func dial(ctx context.Context, settings wmamqp.ConnectionConfig) (*connection, error) {
	config := amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName("outbox")
	if settings.AmqpConfig != nil {
		config = *settings.AmqpConfig
	}
	if config.TLSClientConfig == nil {
		config.TLSClientConfig = settings.TLSConfig
	}
	config.TLSClientConfig = config.TLSClientConfig.Clone() // The client writes to it.
	config.Recovery = nil                                   // It would reopen channels with confirmations outstanding.

	c := &connection{}
	open := config.Dial
	if open == nil {
		open = func(network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	stopWatching := func() bool { return true }
	config.Dial = func(network, address string) (_ net.Conn, err error) {
		if c.socket, err = open(network, address); err == nil {
			stopWatching = context.AfterFunc(ctx, c.cut)
		}
		return c.socket, err
	}
	var err error
	c.Connection, err = amqp.DialConfig(settings.AmqpURI, config)
	stopWatching()
	if err != nil {
		if c.socket != nil {
			c.cut()
		}
		return nil, err
	}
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
	return c, nil
}

// watch cuts the connection if ctx times out before the returned function is called,
// since nothing else frees a waiting call. One caller's cancellation is no reason to
// fail the others. A blocked connection is kept: the broker would not notice it
// closing, and each new one would leave it more duplicates.
func (c *connection) watch(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) && c.blockage() == nil {
			c.cut()
		}
	})
}

func (c *connection) cut() {
	c.wasCut.Store(true)
	_ = c.socket.Close() // It may be closed already.
}

func (c *connection) alive() bool { return !c.wasCut.Load() && !c.IsClosed() }

func (c *connection) blockage() error {
	if reason := c.blockedBy.Load(); reason != nil {
		return fmt.Errorf("RabbitMQ is blocking publishers (%s); clear its memory or disk alarm", *reason)
	}
	return nil
}

func (c *connection) close() {
	const patience = time.Second
	defer time.AfterFunc(patience, c.cut).Stop()
	_ = c.CloseDeadline(time.Now().Add(patience)) // Only a courtesy: every message has its outcome.
	c.cut()
}

func (c *connection) takeChannel() (*channel, error) {
	c.mu.Lock()
	for len(c.idle) > 0 {
		last := c.idle[len(c.idle)-1]
		if c.idle = c.idle[:len(c.idle)-1]; !last.IsClosed() {
			c.mu.Unlock()
			return last, nil
		}
	}
	c.mu.Unlock()
	return openChannel(c.Connection)
}

func (c *connection) withChannel(use func(*channel) error) error {
	ch, err := c.takeChannel()
	if err != nil {
		return err
	}
	if err := use(ch); err != nil {
		_ = ch.Close() // It is usually closed already, and err says why.
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, ch)
	return nil
}

func unavailable(err error) error {
	switch reason, _ := errors.AsType[*amqp.Error](err); {
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("%w: RabbitMQ refused the login; check the user name and password: %w", transports.ErrUnavailable, err)
	case errors.Is(err, amqp.ErrVhost), reason != nil && reason.Code == amqp.NotAllowed:
		// The client reports every refusal to open a virtual host alike, without the broker's reason.
		return fmt.Errorf("%w: check the virtual host in the URL's path, the user's permissions on it, "+
			"and the connection limit of each: %w", transports.ErrUnavailable, err)
	case reason != nil && strings.Contains(reason.Reason, amqp.ErrFrameTooLarge.Reason):
		// A TLS alert reads as the header of a huge frame.
		return fmt.Errorf("%w: the answer is not AMQP; check the port, and whether it needs amqps://: %w",
			transports.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}
