package redisconn

import (
	"errors"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

// SuggestsFailover reports whether err is of a kind that a demoted, hung or vanished primary causes.
func SuggestsFailover(err error) bool {
	var network net.Error
	return errors.As(err, &network) || errors.Is(err, redis.ErrClusterTopologyUnhealthy) || IsRedirect(err) ||
		isFromReplica(err) || hasErrorPrefix(err, "CLUSTERDOWN", "UNBLOCKED force unblock")
}

func isFromReplica(err error) bool {
	return hasErrorPrefix(err, "READONLY", "MASTERDOWN",
		"WAIT cannot be used with replica", "WAITAOF cannot be used with replica")
}

// IsRedirect reports whether a Cluster node did not run a command because the command's key is, or may be, on another
// node.
func IsRedirect(err error) bool { return hasErrorPrefix(err, "MOVED ", "ASK ", "TRYAGAIN") }

// IsKeyForbidden reports whether the user's ACL forbids a key, as opposed to a command.
func IsKeyForbidden(err error) bool {
	return redis.HasErrorPrefix(err, "NOPERM") && strings.Contains(err.Error(), "to access")
}

// hasErrorPrefix reports whether err is a reply of the server that starts with one of the prefixes.
func hasErrorPrefix(err error, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if redis.HasErrorPrefix(err, prefix) {
			return true
		}
	}
	return false
}
