package console

// How visitors share a reading.
//
// Time is cut into slots, and a reading is taken at most once in a slot, by the first request that falls in it. An open page
// asks more often than a slot lasts. So one open page and ten cause the same readings, and with none open there are none.
//
// A request does not wait for a reading if the last one is recent. Otherwise it waits only briefly, and its page says that
// it is loading.

import (
	"context"
	"sync"
	"time"
)

const (
	// brief is how long a page waits for a reading.
	brief = 200 * time.Millisecond
	// restFactor spaces slow readings out, so that they take at most about this fraction of one connection's time.
	restFactor = 5
)

// shared is a value that is read from the database on demand. It is safe for concurrent use.
type shared[T any] struct {
	slot, timeout time.Duration
	// read gets the last value that was read, or the zero value.
	read func(ctx context.Context, last T) (T, error)

	mu     sync.Mutex
	latest reading[T]
	dueAt  time.Time
	// underWay is closed when the reading that is being taken has ended. It is nil while there is none.
	underWay chan struct{}
	// changes counts the calls of expire.
	changes int
}

// reading is the last value that could be read, and the error of the latest try.
type reading[T any] struct {
	value T
	// at is zero if there is no value yet. Until staleAt, the value passes for current.
	at, staleAt time.Time
	err         error
}

func (r reading[T]) isRecent() bool { return time.Now().Before(r.staleAt) }

// peek returns the latest reading without waiting, and starts another if that is due.
func (s *shared[T]) peek() reading[T] {
	latest, _ := s.refresh()
	return latest
}

// get is peek, but waits for the new reading until ctx ends, if the latest is not recent.
func (s *shared[T]) get(ctx context.Context) reading[T] {
	latest, underWay := s.refresh()
	if underWay == nil || latest.isRecent() {
		return latest
	}
	select {
	case <-underWay:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

// expire has the next request take a new reading, since something has changed what it would show.
func (s *shared[T]) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes++
	s.dueAt, s.latest.staleAt = time.Time{}, time.Time{}
}

func (s *shared[T]) refresh() (reading[T], <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.underWay == nil && !time.Now().Before(s.dueAt) {
		s.underWay = make(chan struct{})
		go s.take(s.latest.value, s.changes)
	}
	return s.latest, s.underWay
}

// take belongs to no request, since others may be waiting when the one that started it has gone.
func (s *shared[T]) take(last T, changes int) {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	began := time.Now()
	value, err := s.read(ctx, last)

	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.underWay)
	s.underWay, s.latest.err = nil, err
	pause := s.slot
	if err == nil {
		pause += (restFactor * time.Since(began)).Truncate(s.slot)
		s.latest = reading[T]{value: value, at: time.Now(), staleAt: time.Now().Add(pause + 2*s.slot)}
	}
	if s.dueAt = began.Truncate(s.slot).Add(pause); s.changes != changes { // It may have been read before the change.
		s.dueAt, s.latest.staleAt = time.Time{}, time.Time{}
	}
}
