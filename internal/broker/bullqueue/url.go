// Package bullqueue knows how BullMQ keeps a queue in Redis, and the URLs that name one. The transport writes by it, and
// the conformance suite reads by it.
package bullqueue

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/urls"
)

// Schemes are the schemes that a BullMQ URL may have.
var Schemes = []string{"bullmq", "bullmqs", "bullmq+sentinel", "bullmqs+sentinel"}

// maxPriority is BullMQ's limit. A priority times 2³² must be exact in a sorted set's score.
const maxPriority = 1<<21 - 1

// URL is a parsed BullMQ URL.
type URL struct {
	Redis redisconn.URL
	// Prefix starts the name of every key.
	Prefix string
	// Options are those that every job gets.
	Options JobOptions
}

// Key returns the name of one of a queue's keys, such as "wait" or a job's id.
func (u URL) Key(queue, name string) string { return u.Prefix + ":" + queue + ":" + name }

// ParseURL parses a URL with one of the [Schemes]. Its errors never quote a password.
func ParseURL(raw string) (URL, error) {
	u, err := urls.Parse(raw, Schemes...)
	if err != nil {
		return URL{}, err
	}
	server, err := redisconn.ReadURL(u, "prefix", "attempts", "backoff", "priority", "remove_on_complete", "remove_on_fail")
	if err != nil {
		return URL{}, err
	}
	options, err := readOptions(u)
	return URL{Redis: server, Prefix: cmp.Or(u.Params.Get("prefix"), "bull"), Options: options}, err
}

func readOptions(u *urls.URL) (options JobOptions, _ error) {
	var errs [5]error
	options.Attempts, errs[0] = u.Number("attempts", math.MaxInt32)
	options.Priority, errs[1] = u.Number("priority", maxPriority)
	options.Backoff, errs[2] = readBackoff(u)
	options.RemoveOnComplete, errs[3] = readRemoval(u, "remove_on_complete")
	options.RemoveOnFail, errs[4] = readRemoval(u, "remove_on_fail")
	if err := cmp.Or(errs[:]...); err != nil {
		return options, err
	}
	if options.Backoff != nil && options.Attempts < 2 {
		return options, errors.New("the URL's backoff has no effect without retries; add attempts=2 or more")
	}
	options.IsRetriedFirst = options.Attempts > 1 && options.Backoff == nil && options.Priority == 0
	return options, nil
}

func readBackoff(u *urls.URL) (*Backoff, error) {
	if !u.Params.Has("backoff") {
		return nil, nil //nolint:nilnil // A job without the option is retried at once.
	}
	kind, text, _ := strings.Cut(strings.ToLower(u.Params.Get("backoff")), ":")
	delay, err := time.ParseDuration(text)
	if err != nil || delay < time.Millisecond || kind != "fixed" && kind != "exponential" {
		return nil, errors.New("the URL's backoff must be a kind and a duration, as in fixed:500ms or exponential:1s")
	}
	return &Backoff{Type: kind, DelayMilliseconds: delay.Milliseconds()}, nil
}

// readRemoval returns how many finished jobs to keep, or nil for all.
func readRemoval(u *urls.URL, name string) (*int, error) {
	switch text := strings.ToLower(u.Params.Get(name)); {
	case !u.Params.Has(name) || text == "false":
		return nil, nil //nolint:nilnil // Without the option, the worker's own setting counts.
	case text == "true":
		return new(0), nil
	default:
		kept, err := strconv.Atoi(text)
		if err != nil || kept < 0 {
			return nil, fmt.Errorf("the URL parameter %q must be true, false, or how many jobs to keep", name)
		}
		return &kept, nil
	}
}
