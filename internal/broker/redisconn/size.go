package redisconn

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// minBulkLimit is the lowest value that proto-max-bulk-len can have, so a payload up to this size needs no check.
const minBulkLimit = 1 << 20

// NewSizeCheck returns a function that refuses a payload of more bytes than the server takes in a command's argument. The
// server drops the connection over a longer one, which would look like an outage and not like a bad message. The
// function asks the server at most once, and refuses nothing if the server will not say.
func NewSizeCheck(ctx context.Context, client redis.UniversalClient) func(bytes int) error {
	const setting = "proto-max-bulk-len"
	limit := sync.OnceValue(func() int {
		limit, err := strconv.Atoi(client.ConfigGet(ctx, setting).Val()[setting])
		if err != nil {
			return math.MaxInt
		}
		return limit
	})
	return func(bytes int) error {
		if bytes > minBulkLimit && bytes > limit() {
			return fmt.Errorf("its payload has %d bytes; the server's %s is %d", bytes, setting, limit())
		}
		return nil
	}
}
