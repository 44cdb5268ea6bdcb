package redisstreams

import (
	"context"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/support/retry"
)

// ackInterval is the longest that a handled entry waits for its XACK. Entries are acknowledged together, since each
// XACK may cost the server a sync to disk.
const ackInterval = 100 * time.Millisecond

// acks gathers the ids of a group's handled entries, and acknowledges them to the server. It is safe for concurrent use.
//
// Ids stay gathered until an XACK succeeds, and each XACK has all of them. So the server never forgets a key's second
// entry while it keeps the first, which the next reader would then deliver last.
type acks struct {
	group group
	// sending admits one XACK at a time.
	sending sync.Mutex

	mu      sync.Mutex
	handled []string
	// sent counts the entries that the server has acknowledged.
	sent int
}

// note adds a handled entry to the next XACK. It does not wait for the server.
func (a *acks) note(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.handled = append(a.handled, id)
}

// send acknowledges the entries that have been noted, even if ctx has ended. It returns how many it has acknowledged
// in all its calls.
func (a *acks) send(ctx context.Context) (total int, _ error) {
	a.sending.Lock()
	defer a.sending.Unlock()
	a.mu.Lock()
	ids := a.handled
	a.mu.Unlock()
	if len(ids) > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		if err := a.group.client.XAck(ctx, a.group.stream, a.group.name, ids...).Err(); err != nil {
			return 0, err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.handled = a.handled[len(ids):]
	a.sent += len(ids)
	return a.sent, nil
}

// sendRegularly calls send until ctx ends or send fails.
func (a *acks) sendRegularly(ctx context.Context) error {
	for retry.Sleep(ctx, ackInterval) {
		if _, err := a.send(ctx); err != nil {
			return err
		}
	}
	return nil
}
