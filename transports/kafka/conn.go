package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// Kafka enforces a quota by storing a request, answering with a throttle time, and then reading nothing more from that
// connection until the time is over. A request that is sent meanwhile can outlast its batch's deadline and be stored
// all the same, so it becomes a duplicate. A produceConn therefore sends nothing while it is throttled, and tells its
// callers so.
//
// The throttle time grows with the request: 4 MB under a quota of 50 KB a second would be followed by more than a
// minute of silence. So a produceConn also limits the bytes of a request, to a window that it adjusts after each
// answer:
//
//	a request of 256 KiB is throttled for 4 s     the window shrinks to 64 KiB, which would have cost 1 s
//	a request of 64 KiB is throttled for 0.8 s    the window stays
//	a request of 64 KiB is not throttled          the window grows to 128 KiB, twice that request

const (
	initialWindow = 256 << 10
	minWindow     = 16 << 10
	// throttleTarget is the throttle time that the window aims for. The window grows only after a throttle of less than
	// half this time.
	throttleTarget = time.Second
)

// produceConn is the publisher's connection to one broker, for produce requests only. It is apart from the sarama
// client's own connection, where a throttle would hold up the requests for metadata too.
type produceConn struct {
	broker   *sarama.Broker
	settings *sarama.Config
	closed   atomic.Bool

	// lock admits one request at a time, and guards the fields below it. It is a channel because a wait for a mutex
	// cannot be cancelled.
	lock           chan struct{}
	throttledUntil time.Time
	// window is the most bytes for the next request.
	window int
}

// acquire locks the connection for one request, at a moment when it is not throttled. It waits for the lock until ctx
// ends. It waits for the end of a throttle until throttleCtx ends, and then returns a [transports.ErrThrottled]. After
// a nil result the caller must call release.
func (c *produceConn) acquire(ctx, throttleCtx context.Context) error {
	for {
		select {
		case c.lock <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		until := c.throttledUntil
		if !time.Now().Before(until) {
			return nil
		}
		c.release()
		if !retry.Sleep(throttleCtx, time.Until(until)) {
			return fmt.Errorf("%w: Kafka at %s asks for a pause of %s more, under a quota; see `outbox doctor`",
				transports.ErrThrottled, c.broker.Addr(), max(0, time.Until(until)).Round(time.Millisecond))
		}
	}
}

func (c *produceConn) release() { <-c.lock }

// produce sends a request of about size bytes, and notes the throttle time in the answer. If a connection that was
// already open turns out to be closed, it sends the request once more on a new one. The caller must hold the lock.
func (c *produceConn) produce(ctx context.Context, request *sarama.ProduceRequest, size int) (*sarama.ProduceResponse, error) {
	wasOpen, _ := c.broker.Connected()
	isFreshConnection := !wasOpen
	response, err := c.exchange(request)
	if wasOpen && errors.Is(err, errHungUp) && ctx.Err() == nil {
		// The broker closes an idle connection, which sarama notices only when it next uses it.
		isFreshConnection = true
		response, err = c.exchange(request)
	}
	// A new connection was not closed for being idle, so the request's size is the likely cause.
	if isFreshConnection && errors.Is(err, errHungUp) && size > minRequestBytes {
		return nil, fmt.Errorf("%w, on a request of about %d bytes; if it limits their size, set max_request_bytes", err, size)
	}
	if err != nil {
		return nil, err
	}
	c.noteThrottle(response.ThrottleTime, size)
	return response, nil
}

// noteThrottle records the throttle time that followed a request of about size bytes, and adjusts the window to it.
func (c *produceConn) noteThrottle(throttle time.Duration, size int) {
	c.throttledUntil = time.Now().Add(throttle)
	if throttle > throttleTarget {
		c.window = max(minWindow, int(float64(size)*float64(throttleTarget)/float64(throttle)))
	} else if throttle < throttleTarget/2 {
		c.window = max(c.window, 2*size)
	}
}

// errHungUp means that the broker closed a connection after the login had succeeded, which rules out wrong TLS or SASL
// settings as the cause.
var errHungUp = errors.New("the broker hung up")

// exchange sends a request and waits for the answer, and first connects if the connection is closed. After a failure it
// closes the connection, so that the next call starts on a new one.
func (c *produceConn) exchange(request *sarama.ProduceRequest) (*sarama.ProduceResponse, error) {
	if c.closed.Load() {
		return nil, sarama.ErrClosedClient
	}
	_ = c.broker.Open(c.settings)        // Open fails if the connection is open already, which is fine.
	connected, _ := c.broker.Connected() // If connecting failed, Produce returns the reason.
	response, err := c.broker.Produce(request)
	if err == nil {
		return response, nil
	}
	_ = c.broker.Close() // Close fails if the connection is closed already.
	networkErr, _ := errors.AsType[*net.OpError](err)
	switch {
	case isDisconnect(err) && connected:
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	case networkErr != nil && networkErr.Op == "dial" && !errors.Is(err, errTokenSource):
		return nil, fmt.Errorf("%w; if that broker is running, check its advertised.listeners", err)
	}
	return nil, err
}

// produceConns holds a publisher's produceConn for each broker's address. Its zero value is ready to use.
type produceConns struct {
	mu        sync.Mutex
	byAddress map[string]*produceConn
	closed    bool
}

// to returns the produceConn for an address, and adds one if there is none. It does not connect. After close, every
// request on the result fails.
func (cs *produceConns) to(address string, settings *sarama.Config) *produceConn {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byAddress[address]
	if c == nil {
		c = &produceConn{
			broker: sarama.NewBroker(address), settings: settings, lock: make(chan struct{}, 1), window: initialWindow,
		}
		c.closed.Store(cs.closed)
		if cs.byAddress == nil {
			cs.byAddress = map[string]*produceConn{}
		}
		cs.byAddress[address] = c
	}
	return c
}

// close makes all further requests fail, and returns at once. Each connection is closed in the background, when its
// request under way, if any, has ended.
func (cs *produceConns) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.closed = true
	for _, c := range cs.byAddress {
		c.closed.Store(true)
		go func() {
			c.lock <- struct{}{}
			defer c.release()
			_ = c.broker.Close() // Close fails if the connection was never opened.
		}()
	}
}
