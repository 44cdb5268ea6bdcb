package redisstreams

import (
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/transports"
)

// topicRefusal wraps an error that concerns one stream alone in [transports.ErrTopicRefused]. For any other error it
// returns nil.
func topicRefusal(err error) error {
	switch {
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return fmt.Errorf("%w: %w; rename or delete that key, or set a topic prefix", transports.ErrTopicRefused, err)
	case redis.HasErrorPrefix(err, "CLUSTERDOWN Hash slot not served"):
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, redisconn.Explain(err))
	case redisconn.IsKeyForbidden(err), redis.HasErrorPrefix(err, "The stream has exhausted"):
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	}
	return nil
}

// isShardDown reports whether a Cluster client knows the primary of a slot to have failed.
func isShardDown(err error) bool { return errors.Is(err, redis.ErrClusterTopologyUnhealthy) }

// unavailable returns err as an outage, with the cure if one is known.
func (p *Publisher) unavailable(err error) error {
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, p.explain(err))
}

// explain adds the cure, the advice on what to do, to an error if one is known. The advice may concern the server's
// settings, or those of a client that the caller passed to [New].
func (p *Publisher) explain(err error) error {
	if redisconn.IsRedirect(err) || redis.HasErrorPrefix(err, "CROSSSLOT") {
		return fmt.Errorf("%s: %w", needsClusterClient, err)
	}
	if advice := p.deployment.TimeoutAdvice(); advice != "" && redisconn.SuggestsFailover(err) {
		return fmt.Errorf("%w; to leave a hung server in time, %s", redisconn.Explain(err), advice)
	}
	return redisconn.Explain(err)
}

const needsClusterClient = "the server is a Cluster node; use a redis.ClusterClient, or open the URL with redisstreams.Open"

// readError adds the cause and the cure to a subscriber's error on the stream with this key. Nil stays nil.
func readError(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return fmt.Errorf("redis: key %q is not a stream; rename it or use another topic: %w", key, err)
	case redisconn.IsKeyForbidden(err):
		return fmt.Errorf("redis: allow this user the keys that start with %q: %w", key, err)
	case redis.HasErrorPrefix(err, "NOPERM"):
		return fmt.Errorf("redis: %w", redisconn.Explain(err))
	case redis.HasErrorPrefix(err, "MOVED "):
		err = fmt.Errorf("%s: %w", needsClusterClient, err)
	}
	return fmt.Errorf("redis: %w: %w", transports.ErrUnavailable, redisconn.Explain(err))
}
