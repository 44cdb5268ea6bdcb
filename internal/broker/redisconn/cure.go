package redisconn

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/support/urls"
)

// UncoveredSlotsCure is what to do about slots of a Cluster that have no working primary.
const UncoveredSlotsCure = "bring the node back; only if it is lost for good, " +
	"redis-cli --cluster fix gives the slots to other nodes without their data"

// sentinelsFailedPrefix starts the error that go-redis returns when no Sentinel names a primary, even if all of them
// answered. Each Sentinel's own error follows, one to a line.
const sentinelsFailedPrefix = "redis: all sentinels specified in configuration are unreachable: "

// IsFromSentinels reports whether a command failed because no Sentinel named a primary to send it to.
func IsFromSentinels(err error) bool {
	return err != nil && strings.Contains(err.Error(), sentinelsFailedPrefix)
}

var forbiddenCommand = regexp.MustCompile(`NOPERM .* run the '([^']+)' command`)

// Explain puts the cause and the cure in front of an error that an operator must act on, and returns any other error
// unchanged. err must not be nil.
func Explain(err error) error {
	cure := cureFor(err, IsFromSentinels(err))
	switch {
	case cure == "":
		return err
	case IsFromSentinels(err):
		return sentinelsError{cure: cure, cause: err}
	}
	return fmt.Errorf("%s: %w", cure, err)
}

// sentinelsError rewords go-redis's error about the Sentinels. It gives each distinct answer once, and leaves out the
// claim that the Sentinels are unreachable, which is untrue when they have refused a login or a name.
type sentinelsError struct {
	cure  string
	cause error
}

func (e sentinelsError) Unwrap() error { return e.cause }

func (e sentinelsError) Error() string {
	_, lines, _ := strings.Cut(e.cause.Error(), sentinelsFailedPrefix)
	answers := slices.Compact(slices.Sorted(strings.SplitSeq(lines, "\n")))
	answers = slices.DeleteFunc(answers, func(answer string) bool { return answer == redis.Nil.Error() })
	if len(answers) == 0 {
		return e.cure
	}
	return e.cure + ": " + strings.Join(answers, "; ")
}

// cureFor returns what an operator should do about err, or "" if there is no advice. fromSentinels says whether err
// came from a Sentinel and not from a server.
func cureFor(err error, fromSentinels bool) string {
	text := err.Error()
	if match := forbiddenCommand.FindStringSubmatch(text); match != nil {
		if fromSentinels {
			return "allow the Sentinels' user +" + match[1]
		}
		return "allow the user +" + match[1]
	}
	switch {
	case fromSentinels && redis.IsAuthError(err):
		return "the Sentinels refused the login; check sentinel_username and sentinel_password; " +
			urls.EncodeSecretCure("sentinel_password")
	case fromSentinels && (errors.Is(err, redis.Nil) || hasErrorPrefix(err, "No such master")):
		return "the Sentinels monitor no primary of that name; check the name against SENTINEL MASTERS"
	case fromSentinels && hasErrorPrefix(err, "unknown command"):
		return "these hosts are not Sentinels; give the Sentinels' ports, or use the scheme redis://"
	case redis.IsAuthError(err):
		return "Redis refused the login; check the user name and password"
	case isFromReplica(err):
		return "the server is a replica; give the primary's address, list all the servers in the URL, or use Sentinel"
	case hasErrorPrefix(err, "OOM"):
		return "Redis is full; raise maxmemory, or trim entries that every consumer has read"
	case hasErrorPrefix(err, "NOREPLICAS"):
		return "fewer replicas are in step than min-replicas-to-write asks; bring them back, or lower it"
	case hasErrorPrefix(err, "CLUSTERDOWN"):
		return "a slot of the Cluster has no working primary; " + UncoveredSlotsCure
	case hasErrorPrefix(err, "SELECT is not allowed in cluster mode"):
		return "a Redis Cluster has only database 0; take the number out of the URL"
	case hasErrorPrefix(err, "unknown command") && strings.Contains(strings.ToLower(text), "waitaof"):
		return "wait_disk needs Redis or Valkey 7.2; upgrade, or set appendfsync always in its place"
	case hasErrorPrefix(err, "WAITAOF cannot be used when numlocal"):
		return "wait_disk needs appendonly yes"
	}
	return ""
}
