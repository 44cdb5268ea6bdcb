package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgerrcode"
)

const (
	// maxWindow is the most sequence numbers whose rows one scan examines. It bounds the work of stepping over rows
	// that the scan does not take: those of keys that wait after a failure, of paused topics and of other relays.
	maxWindow = 100_000
	minSpan   = 256
	// maxSpan is no limit in practice, and can be added to a sequence without overflow.
	maxSpan = 1 << 61
	// slowRead is how long a read may take before the next is made shorter.
	slowRead = 2 * time.Second
)

// span is how many sequence numbers a relay's read may cover past its floor, the sequence after which it
// starts. What a number costs cannot be known beforehand: it may be a gap, a row, or a deleted row that
// an old snapshot keeps and that no LIMIT counts. So the span shrinks after a read that was slow or
// timed out, and doubles after a quick one. Under any statement_timeout, some read then succeeds.
type span struct {
	numbers int64
	// tooSlow is slowRead, or less if the server has lately timed a read out sooner.
	tooSlow time.Duration
}

func newSpan() span { return span{numbers: maxSpan, tooSlow: slowRead} }

// window is the part of the span whose rows a scan examines. The rest is only searched for the next row.
func (s *span) window() int64 { return min(s.numbers, maxWindow) }

// adjust takes in how long a read took, and how it ended.
func (s *span) adjust(took time.Duration, err error) {
	switch {
	case isTimeout(err):
		s.numbers, s.tooSlow = max(s.window()/4, minSpan), min(took, slowRead)
	case err != nil:
	case took > s.tooSlow:
		s.numbers = s.window() // The network or the pool may be what is slow, so the span shrinks only to its window.
	case took < s.tooSlow/2:
		s.numbers = min(2*s.numbers, maxSpan)
	}
	if err == nil {
		// The threshold creeps back up, so that one read which somebody cancelled does not keep all later ones short.
		s.tooSlow = min(s.tooSlow+s.tooSlow/50, slowRead)
	}
}

func isTimeout(err error) bool {
	return sqlState(err) == pgerrcode.QueryCanceled || errors.Is(err, context.DeadlineExceeded)
}
