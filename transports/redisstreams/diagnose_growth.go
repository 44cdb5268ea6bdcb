package redisstreams

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/doctor/finding"
)

// longStream is the number of entries from which the doctor asks why a stream is not shorter.
const longStream = 100_000

// diagnoseGrowth reports a long stream that nothing trims, or that a consumer group keeps from being trimmed.
func (p *Publisher) diagnoseGrowth(ctx context.Context, client redis.UniversalClient, stream string) []finding.Finding {
	const permissionCure = "allow the user +xlen +xinfo +xpending"
	length, err := client.XLen(ctx, stream).Result()
	switch {
	case err != nil:
		return []finding.Finding{check.Skip(permissionCure, "the server does not show the length of stream %q", stream)}
	case length < longStream || p.config.MaxLen > 0:
		return nil
	case !p.config.TrimAcknowledged:
		return []finding.Finding{check.Warn("add trim=acknowledged to the relays' URL",
			"stream %q has %d entries, and only grows", stream, length)}
	}
	slowest, needs, err := slowestGroup(ctx, client, stream)
	if err != nil {
		return []finding.Finding{check.Skip(permissionCure, "the server does not show the groups of stream %q", stream)}
	}
	if slowest == "" {
		return []finding.Finding{check.Warn("start its consumer",
			"stream %q has %d entries and no consumer group, so none is trimmed", stream, length)}
	}
	if info, err := client.XInfoStream(ctx, stream).Result(); err == nil && isInNewerHalf(needs, info) {
		return []finding.Finding{check.Warn("publish an event to it, and see that the relays' URL has trim=acknowledged too",
			"stream %q has %d entries, most of which every group has acknowledged, and is not trimmed yet", stream, length)}
	}
	cure := fmt.Sprintf("start that consumer or speed it up; if it is gone for good, run XGROUP DESTROY %q %q", stream, slowest)
	return []finding.Finding{check.Warn(cure, "stream %q has %d entries, and the group %q holds back its trimming",
		stream, length, slowest)}
}

// isInNewerHalf reports whether an entry came in the second half of the time that a stream covers.
func isInNewerHalf(id string, stream *redis.XInfoStream) bool {
	first, last := parseID(stream.FirstEntry.ID).milliseconds, parseID(stream.LastEntry.ID).milliseconds
	return parseID(id).milliseconds > first+(last-first)/2
}

// slowestGroup returns the group that needs the oldest entry, and that entry's id. The name is empty if there is no group.
func slowestGroup(ctx context.Context, client redis.UniversalClient, stream string) (name, needs string, _ error) {
	groups, err := client.XInfoGroups(ctx, stream).Result()
	for _, group := range groups {
		oldest := group.LastDeliveredID
		if group.Pending > 0 {
			pending, err := client.XPending(ctx, stream, group.Name).Result()
			if err != nil {
				return "", "", err
			}
			oldest = pending.Lower
		}
		if name == "" || parseID(oldest).compare(parseID(needs)) < 0 {
			name, needs = group.Name, oldest
		}
	}
	return name, needs, err
}
