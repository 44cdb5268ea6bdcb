package redisconn

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

const encodeSentinelPassword = "in sentinel_password, write & as %26, + as %2B and @ as %40"

// UncoveredSlotsCure is what to do about slots of a Cluster that have no working primary.
const UncoveredSlotsCure = "bring the node back; only if it is lost for good, " +
	"redis-cli --cluster fix gives the slots to other nodes without their data"

// noSentinelHelped starts go-redis's error when no Sentinel names a primary, whatever they answered. A line for each follows.
const noSentinelHelped = "redis: all sentinels specified in configuration are unreachable: "

// IsFromSentinels reports whether a command failed because no Sentinel named a primary to send it to.
func IsFromSentinels(err error) bool {
	return err != nil && strings.Contains(err.Error(), noSentinelHelped)
}

var forbiddenCommand = regexp.MustCompile(`NOPERM .* run the '([^']+)' command`)

// Explain puts the cause and the cure in front of an error that an operator must act on. Others pass unchanged.
func Explain(err error) error {
	cure := cure(err, IsFromSentinels(err))
	switch {
	case cure == "":
		return err
	case IsFromSentinels(err):
		return sentinelsError{cure: cure, cause: err}
	}
	return fmt.Errorf("%s: %w", cure, err)
}

// sentinelsError gives each different answer of the Sentinels once, without go-redis's claim that they are unreachable.
type sentinelsError struct {
	cure  string
	cause error
}

func (e sentinelsError) Unwrap() error { return e.cause }

func (e sentinelsError) Error() string {
	_, lines, _ := strings.Cut(e.cause.Error(), noSentinelHelped)
	answers := slices.Compact(slices.Sorted(strings.SplitSeq(lines, "\n")))
	answers = slices.DeleteFunc(answers, func(answer string) bool { return answer == redis.Nil.Error() })
	if len(answers) == 0 {
		return e.cure
	}
	return e.cure + ": " + strings.Join(answers, "; ")
}

func cure(err error, fromSentinels bool) string {
	text := err.Error()
	if match := forbiddenCommand.FindStringSubmatch(text); match != nil {
		if fromSentinels {
			return "allow the Sentinels' user +" + match[1]
		}
		return "allow the user +" + match[1]
	}
	switch {
	case fromSentinels && redis.IsAuthError(err):
		return "the Sentinels refused the login; check sentinel_username and sentinel_password; " + encodeSentinelPassword
	case fromSentinels && (errors.Is(err, redis.Nil) || hasCode(err, "No such master")):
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
		return "a slot of the Cluster has no working primary; " + UncoveredSlotsCure
	case hasCode(err, "SELECT is not allowed in cluster mode"):
		return "a Redis Cluster has only database 0; take the number out of the URL"
	case hasCode(err, "unknown command") && strings.Contains(strings.ToLower(text), "waitaof"):
		return "wait_disk needs Redis or Valkey 7.2; upgrade, or set appendfsync always in its place"
	case hasCode(err, "WAITAOF cannot be used when numlocal"):
		return "wait_disk needs appendonly yes"
	}
	return ""
}
