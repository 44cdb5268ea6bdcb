package sqs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// hand is the messages that a subscription has received and not yet deleted. It does no I/O, and is safe for concurrent use.
type hand struct {
	limit int
	// hasHandled is raised when a message waits to be deleted, and hasRoom when one has been.
	hasHandled, hasRoom chan struct{}

	mu sync.Mutex
	// receipts is in the order of arrival.
	receipts []*receipt
}

// receipt is what is known of one message. The hand's mutex guards all but the handle.
type receipt struct {
	handle *string
	// expiresAt is the earliest time at which the message may become visible.
	expiresAt            time.Time
	isHandled, isDeleted bool
}

func newHand(limit int) *hand {
	return &hand{limit: limit, hasHandled: make(chan struct{}, 1), hasRoom: make(chan struct{}, 1)}
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// awaitRoom waits until the hand is below its limit, and returns false if ctx ends first.
func (h *hand) awaitRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		h.mu.Lock()
		hasRoom := len(h.receipts) < h.limit
		h.mu.Unlock()
		if hasRoom {
			return true
		}
		select {
		case <-h.hasRoom:
		case <-ctx.Done():
		}
	}
	return false
}

// add returns a receipt for each message.
func (h *hand) add(received []types.Message, expiresAt time.Time) []*receipt {
	added := make([]*receipt, len(received))
	for i := range received {
		added[i] = &receipt{handle: received[i].ReceiptHandle, expiresAt: expiresAt}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.receipts = append(h.receipts, added...)
	return added
}

func (h *hand) markHandled(r *receipt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r.isHandled = true
	raise(h.hasHandled)
}

func (h *hand) handled() []*receipt { return h.where(func(r *receipt) bool { return r.isHandled }) }

// unhandledExpiring returns the messages not yet handled whose time ends between two instants.
func (h *hand) unhandledExpiring(after, before time.Time) []*receipt {
	return h.where(func(r *receipt) bool { return !r.isHandled && r.expiresAt.After(after) && r.expiresAt.Before(before) })
}

func (h *hand) where(matches func(*receipt) bool) (found []*receipt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.receipts {
		if matches(r) {
			found = append(found, r)
		}
	}
	return found
}

func (h *hand) anyExpiresBefore(instant time.Time) bool {
	return len(h.where(func(r *receipt) bool { return r.expiresAt.Before(instant) })) > 0
}

func (h *hand) extend(receipts []*receipt, expiresAt time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range receipts {
		r.expiresAt = expiresAt
	}
}

func (h *hand) remove(receipts []*receipt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range receipts {
		r.isDeleted = true
	}
	h.receipts = slices.DeleteFunc(h.receipts, func(r *receipt) bool { return r.isDeleted })
	raise(h.hasRoom)
}
