// Package receiver is an endpoint for webhooks that keeps what it gets in memory, for the conformance suite and `outbox compare`.
package receiver

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

const maxPayloadBytes = 1 << 20

// Receiver listens while it has a topic or a user, and is not down. It is safe for concurrent use.
type Receiver struct {
	address string

	mu     sync.Mutex
	topics map[string]*topic
	users  int
	isDown bool
	// server and listener are nil while it does not listen.
	server   *http.Server
	listener net.Listener
}

type topic struct {
	messages []*message.Message
	// grown is closed and replaced when a message is added.
	grown chan struct{}
}

// New returns a receiver that does not listen yet.
func New(address string) *Receiver { return &Receiver{address: address, topics: map[string]*topic{}} }

// Acquire keeps the receiver listening until Release, unless it returns an error.
func (r *Receiver) Acquire() error {
	err := r.change(func() { r.users++ })
	if err != nil {
		_ = r.Release() // It is not listening, so there is nothing to fail.
	}
	return err
}

// Release undoes Acquire.
func (r *Receiver) Release() error { return r.change(func() { r.users-- }) }

// CreateTopic has a topic's messages kept. Those of any other are answered with 404.
func (r *Receiver) CreateTopic(name string) error {
	return r.change(func() { r.topics[name] = &topic{grown: make(chan struct{})} })
}

// DeleteTopic forgets a topic and its messages.
func (r *Receiver) DeleteTopic(name string) error { return r.change(func() { delete(r.topics, name) }) }

// SetDown cuts all connections and refuses new ones, or ends that. The messages stay, as in a service's database.
func (r *Receiver) SetDown(isDown bool) error { return r.change(func() { r.isDown = isDown }) }

// change applies a change, and then starts or stops listening to match.
func (r *Receiver) change(apply func()) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
	switch isWanted := r.users+len(r.topics) > 0 && !r.isDown; {
	case isWanted && r.server == nil:
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", r.address)
		if err != nil {
			return fmt.Errorf("a trial listens for its own webhooks, so it needs a free port: %w", err)
		}
		server := &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}
		r.server, r.listener = server, listener
		go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
	case !isWanted && r.server != nil:
		// Serve may not have begun, and the port must be free at once. One of the two calls then finds the listener closed.
		_, _ = r.server.Close(), r.listener.Close()
		r.server, r.listener = nil, nil
	}
	return nil
}

// ServeHTTP keeps one event.
func (r *Receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	payload, bodyErr := io.ReadAll(io.LimitReader(request.Body, maxPayloadBytes+1))
	headers, headersErr := url.ParseQuery(request.Header.Get("Outbox-Headers"))
	switch {
	case bodyErr != nil || headersErr != nil:
		w.WriteHeader(http.StatusBadRequest)
		return
	case len(payload) > maxPayloadBytes:
		_, _ = io.Copy(io.Discard, request.Body) // A client that is still sending could miss the status.
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return
	}
	msg := message.NewMessage(request.Header.Get("Webhook-Id"), payload)
	for name := range headers {
		msg.Metadata[name] = headers.Get(name)
	}
	if !r.keep(request.Header.Get("Outbox-Topic"), msg) {
		w.WriteHeader(http.StatusNotFound)
	}
}

func (r *Receiver) keep(name string, msg *message.Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.topics[name]
	if t != nil {
		t.messages = append(t.messages, msg)
		close(t.grown)
		t.grown = make(chan struct{})
	}
	return t != nil
}

// Read returns a topic's messages from a position on. If there are none, it returns once there are or ctx ends.
func (r *Receiver) Read(ctx context.Context, name string, position int) ([]*message.Message, error) {
	r.mu.Lock()
	t := r.topics[name]
	if t == nil {
		r.mu.Unlock()
		return nil, fmt.Errorf("there is no topic %q", name)
	}
	messages, grown := t.messages[position:], t.grown
	r.mu.Unlock()
	if len(messages) == 0 {
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
	return messages, nil
}
