package delivery

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// The most that one subscription reads ahead: messages that it has taken from the broker, and that no handler has
// acknowledged yet. Other keys flow past a slow one until that key's own waiting messages reach a limit.
const (
	ReadAheadMessages = 10_000
	ReadAheadBytes    = 32 << 20
)

// Slots is a semaphore for handlers.
type Slots chan struct{}

// Acquire waits for a slot, and returns false if ctx ends first. A nil Slots has room for any number.
func (s Slots) Acquire(ctx context.Context) bool {
	if s == nil {
		return ctx.Err() == nil
	}
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// Release frees a slot that Acquire has given.
func (s Slots) Release() {
	if s != nil {
		<-s
	}
}

// window counts what a subscription has read ahead.
type window struct {
	mu              sync.Mutex
	messages, bytes int
	// freed is closed and forgotten when room is made. It is nil while nobody waits.
	freed chan struct{}
}

// reserve waits until the window has room for one more message, and returns false if ctx ends first. held counts the
// messages of the caller's own source. A source that holds none always gets room: so a message of any size can
// pass, and one Kafka partition that has filled the window does not stop the others.
func (w *window) reserve(ctx context.Context, bytes int, held *int) bool {
	for ctx.Err() == nil {
		w.mu.Lock()
		if *held == 0 || w.messages < ReadAheadMessages && w.bytes+bytes <= ReadAheadBytes {
			*held++
			w.messages++
			w.bytes += bytes
			w.mu.Unlock()
			return true
		}
		if w.freed == nil {
			w.freed = make(chan struct{})
		}
		freed := w.freed
		w.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		}
	}
	return false
}

// release undoes reserve.
func (w *window) release(bytes int, held *int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*held--
	w.messages--
	w.bytes -= bytes
	if w.freed != nil {
		close(w.freed)
		w.freed = nil
	}
}

func sizeOf(msg *message.Message) int {
	size := len(msg.UUID) + len(msg.Payload)
	for name, value := range msg.Metadata {
		size += len(name) + len(value)
	}
	return size
}
