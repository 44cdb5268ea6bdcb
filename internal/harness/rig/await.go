package rig

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/outbox/outbox/internal/support/retry"
)

// Await waits until a condition holds.
func (r *Rig) Await(ctx context.Context, what string, holds func() bool) error {
	return r.AwaitZero(ctx, what, func() int {
		if holds() {
			return 0
		}
		return 1
	})
}

// AwaitZero waits until nothing is left, for as long as that keeps reaching new lows.
func (r *Rig) AwaitZero(ctx context.Context, what string, left func() int) error {
	lowest, since := left(), time.Now()
	for pause := time.Millisecond; lowest > 0; pause = min(2*pause, 25*time.Millisecond) {
		if !retry.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
		if now := left(); now < lowest {
			lowest, since = now, time.Now()
		} else if time.Since(since) > r.Patience {
			return fmt.Errorf("gave up after %v of waiting for %s%s", r.Patience, what, r.log.String())
		}
	}
	return nil
}

// awaitEnd bounds the wait for code that is not ours.
func (r *Rig) awaitEnd(wait func(), what string) error {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		wait()
	}()
	select {
	case <-ended:
		return nil
	case <-time.After(r.Patience):
		return fmt.Errorf("%s did not stop within %v; does it honour its context, and does its Close return?", what, r.Patience)
	}
}

// unknown is what Number gives while the database does not answer.
const unknown = 1 << 30

// Number runs a query for one number, and gives a very large one if that fails.
func (r *Rig) Number(ctx context.Context, sql string, args ...any) (number int) {
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	if err := r.Pool.QueryRow(ctx, r.SQL(sql), args...).Scan(&number); err != nil {
		r.logger.WarnContext(ctx, "a look at the database failed", "cause", err)
		return unknown
	}
	return number
}

// AwaitSQL waits until a boolean expression holds.
func (r *Rig) AwaitSQL(ctx context.Context, what, condition string, args ...any) error {
	return r.AwaitZero(ctx, what, func() int { return r.Number(ctx, "SELECT (NOT ("+condition+"))::integer", args...) })
}

// AwaitPublished waits until the events that are in the outbox now have left it.
func (r *Rig) AwaitPublished(ctx context.Context) error {
	last := unknown
	return r.AwaitZero(ctx, "the relays to publish what is owed", func() int {
		if last == unknown {
			if last = r.Number(ctx, "SELECT coalesce(max(sequence), 0) FROM trial.outbox_events"); last == unknown {
				return unknown
			}
		}
		return r.Number(ctx, "SELECT coalesce($1 + 1 - min(sequence), 0) FROM trial.outbox_events", last)
	})
}

// HasShards reports whether a relay has a share of the work.
func (r *Rig) HasShards(ctx context.Context, relay string) bool {
	return r.Number(ctx, "SELECT least(count(*), 1) FROM trial.outbox_leases JOIN trial.outbox_relays ON token = relay WHERE name = $1 AND expires_at > now()", relay) == 1
}

// AwaitShards waits until it has.
func (r *Rig) AwaitShards(ctx context.Context, relay string) error {
	return r.Await(ctx, relay+" to own shards", func() bool { return r.HasShards(ctx, relay) })
}

// tail keeps a log's last lines, to say why nothing happened.
type tail struct {
	mu    sync.Mutex
	lines []string
}

func (t *tail) Write(line []byte) (int, error) {
	const kept = 6
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines[max(0, len(t.lines)-kept+1):], strings.TrimSpace(string(line)))
	return len(line), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.lines) == 0 {
		return ""
	}
	return "; the last warnings:\n  " + strings.Join(t.lines, "\n  ")
}
