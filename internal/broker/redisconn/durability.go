package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// queueWait adds to a pipeline the WAIT or WAITAOF that the config asks for, if any, with limit as its timeout. Call
// the returned function after the pipeline has run. It returns nil if all that the connection has written is as durable
// as the config asks.
func queueWait(ctx context.Context, pipeline redis.Pipeliner, config Config, limit time.Duration) (outcome func() error) {
	checkReplicas := func(confirmed int64) error {
		if confirmed >= int64(config.WaitReplicas) {
			return nil
		}
		cure := "bring replicas back"
		if config.WaitDisk {
			cure += " with appendonly yes"
		}
		return fmt.Errorf("%d replicas confirmed the write in time, and wait_replicas is %d; %s, or lower it",
			confirmed, config.WaitReplicas, cure)
	}
	switch {
	case config.WaitDisk:
		wait := redis.NewIntSliceCmd(ctx, "waitaof", 1, config.WaitReplicas, limit.Milliseconds())
		_ = pipeline.Process(ctx, wait)
		return func() error {
			synced, err := wait.Result() // The reply is two counts: of the primary (0 or 1), and of the replicas.
			if err != nil || len(synced) != 2 || synced[0] == 0 {
				return cmp.Or(err, errors.New("the primary did not sync the write in time; check its disk and appendfsync"))
			}
			return checkReplicas(synced[1])
		}
	case config.WaitReplicas > 0:
		wait := redis.NewIntCmd(ctx, "wait", config.WaitReplicas, limit.Milliseconds())
		_ = pipeline.Process(ctx, wait)
		return func() error { return cmp.Or(wait.Err(), checkReplicas(wait.Val())) }
	}
	return func() error { return nil }
}
