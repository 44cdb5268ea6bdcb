package redisconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// Durability is what a write waits for before it counts as stored. The zero value waits for nothing.
type Durability struct {
	// WaitReplicas is how many replicas must confirm the write, and WaitDisk whether it must be synced to disk.
	WaitReplicas int
	WaitDisk     bool
}

// TimeLeft returns how long a pipeline may take. Half of it, the limit for [Durability.QueueWait], never rounds down
// to 0 ms, which would mean no limit.
func TimeLeft(ctx context.Context) time.Duration {
	if deadline, limited := ctx.Deadline(); limited {
		return max(time.Until(deadline), 2*time.Millisecond)
	}
	return time.Minute
}

// QueueWait adds to a pipeline the WAIT or WAITAOF that d asks for, if any, with limit as its timeout. Call
// the returned function after the pipeline has run. It returns nil if all that the connection has written is as durable
// as d asks.
func (d Durability) QueueWait(ctx context.Context, pipeline redis.Pipeliner, limit time.Duration) (outcome func() error) {
	checkReplicas := func(confirmed int64) error {
		if confirmed >= int64(d.WaitReplicas) {
			return nil
		}
		cure := "bring replicas back"
		if d.WaitDisk {
			cure += " with appendonly yes"
		}
		return fmt.Errorf("%d replicas confirmed the write in time, and wait_replicas is %d; %s, or lower it",
			confirmed, d.WaitReplicas, cure)
	}
	switch {
	case d.WaitDisk:
		wait := redis.NewIntSliceCmd(ctx, "waitaof", 1, d.WaitReplicas, limit.Milliseconds())
		_ = pipeline.Process(ctx, wait)
		return func() error {
			synced, err := wait.Result() // The reply is two counts: of the primary (0 or 1), and of the replicas.
			if err != nil || len(synced) != 2 || synced[0] == 0 {
				return cmp.Or(err, errors.New("the primary did not sync the write in time; check its disk and appendfsync"))
			}
			return checkReplicas(synced[1])
		}
	case d.WaitReplicas > 0:
		wait := redis.NewIntCmd(ctx, "wait", d.WaitReplicas, limit.Milliseconds())
		_ = pipeline.Process(ctx, wait)
		return func() error { return cmp.Or(wait.Err(), checkReplicas(wait.Val())) }
	}
	return func() error { return nil }
}
