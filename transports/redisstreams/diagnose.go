package redisstreams

import (
	"context"
	"strings"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/examine"
)

// Diagnose looks for settings that can lose acknowledged events, and for keys in the
// way of these streams. Package doctor calls it.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	const check = examine.Check("redis")
	var findings []finding.Finding
	for _, topic := range topics {
		if kind := p.client.Type(ctx, topic).Val(); kind != "" && kind != "none" && kind != "stream" {
			findings = append(findings, check.Fail("rename or delete that key, or set a topic prefix", "the key %q holds a %s, not a stream", topic, kind))
		}
	}
	if p.config.MaxLen > 0 {
		findings = append(findings, check.Warn("keep max_len well above what a stopped consumer can fall behind by, or remove it",
			"streams are trimmed to %d entries, read or not", p.config.MaxLen))
	}
	settings := map[string]string{}
	for _, name := range []string{"appendonly", "appendfsync", "maxmemory", "maxmemory-policy"} {
		values, err := p.client.ConfigGet(ctx, name).Result()
		if settings[name] = values[name]; err != nil || values[name] == "" {
			return append(findings, check.Skip("check by hand for appendonly yes, appendfsync always and maxmemory-policy noeviction",
				"the server does not show %s through CONFIG GET", name))
		}
	}
	if settings["appendonly"] != "yes" {
		findings = append(findings, check.Fail("set appendonly yes and appendfsync always", "appendonly is off, so a restart loses acknowledged events"))
	} else if settings["appendfsync"] != "always" {
		findings = append(findings, check.Warn("set appendfsync always", "appendfsync is %s, so a power cut can lose acknowledged events", settings["appendfsync"]))
	}
	if settings["maxmemory"] != "0" && strings.HasPrefix(settings["maxmemory-policy"], "allkeys") {
		findings = append(findings, check.Fail("set maxmemory-policy noeviction", "maxmemory-policy is %s, which can evict whole streams", settings["maxmemory-policy"]))
	}
	return check.OrOK(findings, "every write is synced, and streams are not evicted")
}
