package redisconn

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

const encodeSentinelPassword = "in sentinel_password, write & as %26, + as %2B and @ as %40"

var forbiddenCommand = regexp.MustCompile(`NOPERM .* run the '([^']+)' command`)

// Explain puts the cause and the cure in front of an error that an operator must act on. Others pass unchanged.
func Explain(err error) error {
	if cure := cure(err); cure != "" {
		return fmt.Errorf("%s: %w", cure, err)
	}
	return err
}

func cure(err error) string {
	text := err.Error()
	// go-redis calls the Sentinels unreachable whatever they answered.
	fromSentinels := strings.Contains(text, "all sentinels specified")
	if match := forbiddenCommand.FindStringSubmatch(text); match != nil {
		if fromSentinels {
			return "allow the Sentinels' user +" + match[1]
		}
		return "allow the user +" + match[1]
	}
	switch {
	case fromSentinels && redis.IsAuthError(err):
		return "the Sentinels refused the login; check sentinel_username and sentinel_password; " + encodeSentinelPassword
	case fromSentinels && errors.Is(err, redis.Nil):
		return "the Sentinels monitor no primary of that name; check the name against SENTINEL MASTERS"
	case fromSentinels && hasCode(err, "unknown command"):
		return "these hosts are not Sentinels; give the Sentinels' ports, or use the scheme redis://"
	case redis.IsAuthError(err):
		return "Redis refused the login; check the user name and password"
	case isFromReplica(err):
		return "the server is a replica; give the primary's address, list all the servers in the URL, or use Sentinel"
	case hasCode(err, "OOM"):
		return "Redis is full; raise maxmemory, or trim entries that every consumer has read"
	case hasCode(err, "NOREPLICAS"):
		return "fewer replicas are in step than min-replicas-to-write asks; bring them back, or lower it"
	case hasCode(err, "CLUSTERDOWN"):
		return "a slot of the Cluster has no working primary; bring its node back, or run redis-cli --cluster fix"
	case hasCode(err, "SELECT is not allowed in cluster mode"):
		return "a Redis Cluster has only database 0; take the number out of the URL"
	case hasCode(err, "unknown command") && strings.Contains(strings.ToLower(text), "waitaof"):
		return "wait_disk needs Redis or Valkey 7.2; upgrade, or set appendfsync always in its place"
	case hasCode(err, "WAITAOF cannot be used when numlocal"):
		return "wait_disk needs appendonly yes"
	}
	return ""
}
