package sqs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// inFlight is the messages that a subscription has received and not yet deleted. It does no I/O, and is safe for concurrent use.
type inFlight struct {
	limit int
	// hasHandled is raised when a message waits to be deleted, and hasRoom when one has been.
	hasHandled, hasRoom chan struct{}

	mu sync.Mutex
	// receipts is in the order of arrival.
	receipts []*receipt
}

// receipt is what is known of one message. The mutex of [inFlight] guards all but the token.
type receipt struct {
	// token is what SQS calls the receipt handle.
	token *string
	// expiresAt is the earliest time at which the message may become visible.
	expiresAt            time.Time
	isHandled, isDeleted bool
}

func newInFlight(limit int) *inFlight {
	return &inFlight{limit: limit, hasHandled: make(chan struct{}, 1), hasRoom: make(chan struct{}, 1)}
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// awaitRoom waits until fewer messages than the limit are in flight, and returns false if ctx ends first.
func (f *inFlight) awaitRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		f.mu.Lock()
		hasRoom := len(f.receipts) < f.limit
		f.mu.Unlock()
		if hasRoom {
			return true
		}
		select {
		case <-f.hasRoom:
		case <-ctx.Done():
		}
	}
	return false
}

// add returns a receipt for each message.
func (f *inFlight) add(received []types.Message, expiresAt time.Time) []*receipt {
	added := make([]*receipt, len(received))
	for i := range received {
		added[i] = &receipt{token: received[i].ReceiptHandle, expiresAt: expiresAt}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.receipts = append(f.receipts, added...)
	return added
}

func (f *inFlight) markHandled(r *receipt) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.isHandled = true
	raise(f.hasHandled)
}

func (f *inFlight) handled() []*receipt { return f.where(func(r *receipt) bool { return r.isHandled }) }

// unhandledExpiring returns the messages not yet handled whose time ends between two instants.
func (f *inFlight) unhandledExpiring(after, before time.Time) []*receipt {
	return f.where(func(r *receipt) bool { return !r.isHandled && r.expiresAt.After(after) && r.expiresAt.Before(before) })
}

func (f *inFlight) where(matches func(*receipt) bool) (found []*receipt) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range f.receipts {
		if matches(r) {
			found = append(found, r)
		}
	}
	return found
}

func (f *inFlight) anyExpiresBefore(instant time.Time) bool {
	return len(f.where(func(r *receipt) bool { return r.expiresAt.Before(instant) })) > 0
}

func (f *inFlight) extend(receipts []*receipt, expiresAt time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range receipts {
		r.expiresAt = expiresAt
	}
}

func (f *inFlight) remove(receipts []*receipt) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range receipts {
		r.isDeleted = true
	}
	f.receipts = slices.DeleteFunc(f.receipts, func(r *receipt) bool { return r.isDeleted })
	raise(f.hasRoom)
}
