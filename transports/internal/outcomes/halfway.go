package outcomes

import (
	"context"
	"time"
)

// Halfway returns a function that reports whether ctx has ended, or half of the time that it has left now is gone.
//
// A transport that needs several round trips for a batch starts no more of them after that point, and reports the
// remaining messages as not sent. A message that is in flight at the deadline would have an unknown outcome, and would
// be sent twice.
func Halfway(ctx context.Context) func() bool {
	deadline, limited := ctx.Deadline()
	halfway := time.Now().Add(time.Until(deadline) / 2)
	return func() bool { return ctx.Err() != nil || limited && time.Now().After(halfway) }
}
