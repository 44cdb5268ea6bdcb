package bullmq

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
)

var errPaused = errors.New("the queue is paused; its events wait in the outbox until it is resumed")

const hashTagCure = "on a Cluster, give the URL and the workers a prefix in braces, as in prefix={bull}"

func checkQueueName(queue string) error {
	if queue == "" || strings.Contains(queue, ":") {
		return errors.New("a BullMQ queue needs a name without a colon; change the topic prefix, or rename the topic in a route")
	}
	return nil
}

// classify returns the outcome of a queue's messages whose script has failed, or nil for nil.
func classify(err error) error {
	refused := func(cure string) error { return fmt.Errorf("%w: %w; %s", transports.ErrTopicRefused, err, cure) }
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errPaused):
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	case strings.Contains(err.Error(), "WRONGTYPE"): // Redis 6 puts a script's error behind words of its own.
		return refused("a key of the queue holds something else; delete it, or use another prefix")
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		return refused(hashTagCure)
	case redisconn.IsKeyForbidden(err):
		return refused("allow the user all the keys of the queue")
	}
	return unavailable(err)
}

func unavailable(err error) error {
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, redisconn.Explain(err))
}
