package forwarder

// How tenants share memory.
//
// A relay of many tenants has one budget, MaxBufferBytes, for the events that all of them hold in memory. A tenant may
// fill up to a quarter of it. What it may read depends on how much is in use, so that a tenant with little to send is never
// stopped by others that work through a backlog, or are stuck with a full buffer:
//
//	In use            Who may read                       How much, with the default of 32 MiB
//	less than half    every tenant                       2 MiB
//	more than half    one that holds less than 128 KiB   128 KiB
//	all of it         one that holds nothing             one event
//
// A read may end with an event of any size, so it sets a full read's bytes aside until it has returned.

import (
	"sync/atomic"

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
	used  atomic.Int64
}

func (b *budget) inUse() int { return int(b.used.Load()) }

// budgetShare is what one tenant's buffer takes of a budget. It is not safe for concurrent use. Without a
// budget, as in a relay of a single outbox, it always has room and limits nothing.
type budgetShare struct {
	budget *budget
	// held is charged for the buffer, and reserved for a read that is under way.
	held, reserved int
}

// hasRoom reports whether the tenant may read. If not, it holds some events, and asks again when those have left.
func (s *budgetShare) hasRoom() bool {
	if s.budget == nil || s.held == 0 {
		return true
	}
	used, limit := s.budget.inUse(), s.budget.limit
	return used < limit/2 || used < limit && s.held < limit/smallReadParts
}

// beginRead lowers a read's limits to what the budget allows, and sets room aside until endRead.
func (s *budgetShare) beginRead(limits *driver.Limits) {
	if s.budget == nil {
		return
	}
	used, limit, fullRead := s.budget.inUse(), s.budget.limit, limits.Bytes
	switch {
	case used >= limit:
		limits.Events = 1
	case used >= limit/2:
		limits.Bytes = max(1, limit/smallReadParts)
		limits.Events = min(limits.Events, 1+limits.Bytes/eventOverhead)
	}
	s.charge(s.held, fullRead)
}

func (s *budgetShare) endRead() { s.charge(s.held, 0) }

// hold charges the share with what its buffer has now. The event that takes a buffer past its limit is
// not charged in full, or one huge event that is stuck would slow every other tenant down.
func (s *budgetShare) hold(events, bytes int) {
	if s.budget != nil {
		s.charge(min(bytes+events*eventOverhead, s.budget.limit/tenantBufferParts), s.reserved)
	}
}

// close gives all of the share back.
func (s *budgetShare) close() { s.charge(0, 0) }

func (s *budgetShare) charge(held, reserved int) {
	if s.budget != nil {
		s.budget.used.Add(int64(held + reserved - s.held - s.reserved))
		s.held, s.reserved = held, reserved
	}
}
