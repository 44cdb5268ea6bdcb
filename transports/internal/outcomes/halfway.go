package outcomes

import (
	"context"
	"time"
)

// Halfway returns a function that reports whether half of the time that ctx has
// left is gone. A transport that sends one by one stops there: running into the
// deadline would turn a slow batch into an unknown outcome, and so a duplicate.
func Halfway(ctx context.Context) func() bool {
	deadline, limited := ctx.Deadline()
	halfway := time.Now().Add(time.Until(deadline) / 2)
	return func() bool { return ctx.Err() != nil || limited && time.Now().After(halfway) }
}
