package redisconn

import (
	"time"

	"github.com/redis/go-redis/v9"
)

// TimeoutAdvice checks the timeouts of a client that the caller passed to [FromClient]. If they could keep the client
// on a hung server for more than 30 seconds after a failover, it returns the setting to change. Otherwise it returns
// "", as it does for a deployment from [Open], which sets the timeouts itself.
func (d *Deployment) TimeoutAdvice() string {
	if d.url != nil {
		return ""
	}
	unbounded := func(timeout time.Duration) bool { return timeout <= 0 || timeout > 10*time.Second }
	switch client := d.current.client.(type) {
	case *redis.ClusterClient:
		// ReadTimeout is the only limit on a Cluster client's request for the map of the slots.
		if unbounded(client.Options().ReadTimeout) {
			return "set the client's ReadTimeout to 10s or less"
		}
	case *redis.Client:
		options := client.Options()
		// A Sentinel client asks the Sentinels as a part of dialling. If the dial times out before the read from a hung
		// Sentinel does, the client never moves on to the next Sentinel.
		if options.Addr == SentinelAddress && (unbounded(options.ReadTimeout) || options.ReadTimeout >= options.DialTimeout) {
			return "set the client's ReadTimeout below its DialTimeout, such as to 3s"
		}
		if unbounded(options.ReadTimeout) && !options.ContextTimeoutEnabled {
			return "set the client's ContextTimeoutEnabled, or its ReadTimeout to 10s or less"
		}
	}
	return ""
}
