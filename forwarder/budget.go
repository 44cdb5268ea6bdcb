package forwarder

// How tenants share memory.
//
// A relay of many tenants has one budget, MaxBufferBytes, for the events that all of them hold in memory. A tenant may
// fill up to a quarter of it, but only while half of it is free. The other half is for small reads by the tenants that
// hold next to nothing, so that their events go out while others work through a backlog, or are stuck with a full buffer.
//
// With the default of 32 MiB, a full read takes up to 2 MiB, and a small one 128 KiB. Either may end with an event
// of any size, so each sets 2 MiB aside until it has returned, which bounds the number of reads at once.

import (
	"slices"
	"sync"

	"github.com/outbox/outbox/internal/driver"
)

const (
	// A tenant's buffer, and a small read, get one part in this many of the budget.
	tenantBufferParts = 4
	smallReadParts    = 256
	// eventOverhead is about what an event takes in memory beyond its size. It adds up when many tenants hold tiny events.
	eventOverhead = 512
)

// budget is the memory that the tenants of one relay share. It is safe for concurrent use.
type budget struct {
	limit int

	mu   sync.Mutex
	used int
	// waiting has the shares that found no room for a small read, in the order in which they are woken.
	waiting []*budgetShare
}

// budgetShare is what one tenant's buffer takes of a budget. A nil share always has room, and limits nothing.
type budgetShare struct {
	budget *budget
	// wake is raised when there may be room again.
	wake signal
	// held is charged for the buffer, and reserved for a read that is under way. The budget's mutex guards both.
	held, reserved int
}

func (b *budget) newShare(wake signal) *budgetShare {
	if b == nil {
		return nil
	}
	return &budgetShare{budget: b, wake: wake}
}

// hasRoom reports whether the tenant may read. If it holds next to nothing and may not, it is woken in its turn. Otherwise
// it must ask again when some of its own events have left.
func (s *budgetShare) hasRoom() bool {
	if s == nil {
		return true
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	holdsLittle := s.held < b.limit/smallReadParts
	if b.used < b.limit/2 || holdsLittle && b.used < b.limit {
		return true
	}
	if holdsLittle && !slices.Contains(b.waiting, s) {
		b.waiting = append(b.waiting, s)
	}
	return false
}

// beginRead sets room aside for a read, until endRead. It lowers the read's limits if only a small one is allowed.
func (s *budgetShare) beginRead(limits *driver.Limits) {
	s.change(func(b *budget) {
		s.reserved = limits.Bytes
		if b.used >= b.limit/2 {
			limits.Bytes = max(1, b.limit/smallReadParts)
			limits.Events = min(limits.Events, 1+limits.Bytes/eventOverhead)
		}
	})
}

func (s *budgetShare) endRead() { s.change(func(*budget) { s.reserved = 0 }) }

// hold charges the share with what its buffer has now. The event that takes a buffer past its limit is
// not charged in full, or one huge event that is stuck would stop every other tenant.
func (s *budgetShare) hold(events, bytes int) {
	s.change(func(b *budget) { s.held = min(bytes+events*eventOverhead, b.limit/tenantBufferParts) })
}

// close gives all of the share back.
func (s *budgetShare) close() {
	s.change(func(b *budget) {
		s.held, s.reserved = 0, 0
		b.waiting = slices.DeleteFunc(b.waiting, func(other *budgetShare) bool { return other == s })
	})
}

// change runs a function that may change the share's charges, and wakes a waiting tenant if that has made room.
func (s *budgetShare) change(apply func(*budget)) {
	if s == nil {
		return
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	before := s.held + s.reserved
	apply(b)
	b.used += s.held + s.reserved - before
	if s.held+s.reserved < before && b.used < b.limit && len(b.waiting) > 0 {
		b.waiting[0].wake.raise()
		b.waiting = b.waiting[1:]
	}
}
