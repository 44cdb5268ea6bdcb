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

// Kafka enforces a quota by storing a request, answering with a throttle time, and reading
// nothing more from that connection until the time is over. A request that is sent meanwhile
// outlasts its batch's deadline and is stored all the same, so it becomes a duplicate. A link
// therefore sends nothing while it is throttled, and tells its callers so.
//
// The throttle time grows with the request: 4 MB under a quota of 50 KB a second would be
// followed by more than a minute of silence. So a link also keeps a window, the most bytes
// for one request. It is twice the largest request that passed freely, and after a long
// throttle it shrinks to what would have cost throttleTarget.
const (
	firstWindow    = 256 << 10
	minWindow      = 16 << 10
	throttleTarget = time.Second
)

// link is the publisher's connection to one broker, for produce requests only. It is apart
// from the client's own, where a throttle would hold up the requests for metadata too.
type link struct {
	broker   *sarama.Broker
	settings *sarama.Config
	closed   atomic.Bool
	// turn is held for one request at a time, and guards the fields below it. Unlike a mutex it can be given up on.
	turn           chan struct{}
	throttledUntil time.Time
	window         int
}

// acquire waits for the link's turn until ctx ends, and for the end of a throttle until
// patience does. Unless it fails, the caller must call release.
func (l *link) acquire(ctx, patience context.Context) error {
	for {
		select {
		case l.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		until := l.throttledUntil
		if !time.Now().Before(until) {
			return nil
		}
		l.release()
		if !retry.Sleep(patience, time.Until(until)) {
			return fmt.Errorf("%w: Kafka at %s asks for a pause of %s more, under a quota; see `outbox doctor`",
				transports.ErrThrottled, l.broker.Addr(), max(0, time.Until(until)).Round(time.Millisecond))
		}
	}
}

func (l *link) release() { <-l.turn }

// produce sends a request of about size bytes. The caller has the turn.
func (l *link) produce(ctx context.Context, request *sarama.ProduceRequest, size int) (*sarama.ProduceResponse, error) {
	wasOpen, _ := l.broker.Connected()
	isFreshConnection := !wasOpen
	response, err := l.exchange(request)
	if wasOpen && errors.Is(err, errHungUp) && ctx.Err() == nil {
		// The broker closes an idle connection, which sarama notices only when it next uses it.
		isFreshConnection = true
		response, err = l.exchange(request)
	}
	if isFreshConnection && errors.Is(err, errHungUp) && size > minRequestBytes {
		return nil, fmt.Errorf("%w, on a request of about %d bytes; if it limits their size, set max_request_bytes", err, size)
	}
	if err != nil {
		return nil, err
	}
	throttle := response.ThrottleTime
	l.throttledUntil = time.Now().Add(throttle)
	if throttle > throttleTarget {
		l.window = max(minWindow, int(float64(size)*float64(throttleTarget)/float64(throttle)))
	} else if throttle < throttleTarget/2 {
		l.window = max(l.window, 2*size)
	}
	return response, nil
}

// errHungUp means that a connection closed after its login, which rules out wrong TLS or SASL settings.
var errHungUp = errors.New("the broker hung up")

// exchange connects if need be, and leaves the connection closed after a failure.
func (l *link) exchange(request *sarama.ProduceRequest) (*sarama.ProduceResponse, error) {
	if l.closed.Load() {
		return nil, sarama.ErrClosedClient
	}
	_ = l.broker.Open(l.settings)        // It may be open already.
	connected, _ := l.broker.Connected() // If it is not, Produce returns why.
	response, err := l.broker.Produce(request)
	if err == nil {
		return response, nil
	}
	_ = l.broker.Close() // It may be closed already.
	switch failed, _ := errors.AsType[*net.OpError](err); {
	case isDisconnect(err) && connected:
		return nil, fmt.Errorf("%w: %w", errHungUp, err)
	case failed != nil && failed.Op == "dial" && !errors.Is(err, errTokenSource):
		return nil, fmt.Errorf("%w; if that broker is running, check its advertised.listeners", err)
	}
	return nil, err
}

// links holds a publisher's links by address. Its zero value is ready to use.
type links struct {
	mu        sync.Mutex
	byAddress map[string]*link
	closed    bool
}

func (ls *links) to(address string, settings *sarama.Config) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byAddress[address]
	if l == nil {
		l = &link{broker: sarama.NewBroker(address), settings: settings, turn: make(chan struct{}, 1), window: firstWindow}
		l.closed.Store(ls.closed)
		if ls.byAddress == nil {
			ls.byAddress = map[string]*link{}
		}
		ls.byAddress[address] = l
	}
	return l
}

// close returns at once. Each connection closes when its request under way, if any, has ended.
func (ls *links) close() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.closed = true
	for _, l := range ls.byAddress {
		l.closed.Store(true)
		go func() {
			l.turn <- struct{}{}
			defer l.release()
			_ = l.broker.Close() // It may never have been opened.
		}()
	}
}
