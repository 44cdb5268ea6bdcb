package redisstreams

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/transports"
)

// This file implements [Config.TrimAcknowledged]. Consumers acknowledge long after a batch has returned, so a goroutine
// goes on trimming each stream that has been published to, until nothing is left in it. That also frees a full server.

const (
	trimInterval = time.Second
	trimTimeout  = 10 * time.Second
)

// trimScript removes the entries before the oldest that any group still needs, and returns how many are left. A group needs its
// pending entries, and all that it has not been given. Redis's own XTRIM ACKED would empty a stream that has no group.
var trimScript = redis.NewScript(`
	if redis.call('TYPE', KEYS[1]).ok ~= 'stream' then return 0 end
	-- An id has two numbers that are too large for Lua's, so they are compared as padded text.
	local function padded(id)
		return (string.gsub(id, '%d+', function(digits) return string.rep('0', 20 - #digits) .. digits end))
	end
	local oldest
	local function keepFrom(id)
		if id and (not oldest or padded(id) < padded(oldest)) then oldest = id end
	end
	local groups = redis.call('XINFO', 'GROUPS', KEYS[1])
	for _, fields in ipairs(groups) do
		local group = {}
		for i = 1, #fields, 2 do group[fields[i]] = fields[i + 1] end
		local unread = redis.call('XRANGE', KEYS[1], '(' .. group['last-delivered-id'], '+', 'COUNT', 1)[1]
		keepFrom(unread and unread[1])
		keepFrom(redis.call('XPENDING', KEYS[1], group.name)[2])
	end
	if oldest then
		redis.call('XTRIM', KEYS[1], 'MINID', oldest)
	elseif #groups > 0 then
		redis.call('XTRIM', KEYS[1], 'MAXLEN', 0)
	end
	return redis.call('XLEN', KEYS[1])`)

// trimmer trims streams in the background.
type trimmer struct {
	deployment *redisconn.Deployment
	// streams is the set of the names of those that may have entries to trim.
	streams sync.Map
	stop    context.CancelFunc
	running sync.WaitGroup
}

func startTrimmer(deployment *redisconn.Deployment) *trimmer {
	ctx, stop := context.WithCancel(context.Background())
	t := &trimmer{deployment: deployment, stop: stop}
	failureLog := retry.NewFailureLog(slog.Default(),
		"outbox: a Redis stream cannot be trimmed, and grows", "outbox: Redis streams are trimmed again")
	t.running.Go(func() {
		for retry.Sleep(ctx, trimInterval) {
			if err := t.trimAll(ctx); err == nil {
				failureLog.Recovered()
			} else if ctx.Err() == nil {
				failureLog.Failed(err)
			}
		}
	})
	return t
}

// watch notes the streams of a batch that has been sent, with whatever outcome.
func (t *trimmer) watch(messages []transports.Message) {
	for i, m := range messages {
		if i == 0 || m.Topic != messages[i-1].Topic {
			t.streams.Store(m.Topic, true)
		}
	}
}

func (t *trimmer) trimAll(ctx context.Context) (failure error) {
	var streams []string
	for stream := range t.streams.Range {
		streams = append(streams, stream.(string))
	}
	for _, stream := range streams {
		t.streams.Delete(stream) // This comes first, so that a batch which is sent meanwhile puts the stream back.
		left, err := t.trim(ctx, stream)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("stream %q: %w", stream, redisconn.Explain(err)))
		}
		if err != nil || left > 0 {
			t.streams.Store(stream, true)
		}
	}
	return failure
}

func (t *trimmer) trim(ctx context.Context, stream string) (left int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, trimTimeout)
	defer cancel()
	err := t.deployment.Use(ctx, func(client redis.UniversalClient) (err error) {
		left, err = trimScript.Run(ctx, client, []string{stream}).Int64()
		return err
	})
	return left, err
}

// close stops the trimming, and then closes the connections, which ends any call that still waits for the server.
func (t *trimmer) close() error {
	t.stop()
	defer t.running.Wait()
	return t.deployment.Close()
}
