package redisstreams

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/examine"
)

const check = examine.Check("redis")

// Diagnose implements [transports.Diagnoser]. On every primary it looks for what stops events or can lose acknowledged
// ones, and for keys that have these topics' names but are not streams.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	var findings []finding.Finding
	if p.config.MaxLen > 0 {
		findings = append(findings, check.Warn("keep max_len well above what a stopped consumer can fall behind by, or remove it",
			"streams are trimmed to %d entries, read or not", p.config.MaxLen))
	}
	if advice := p.deployment.TimeoutAdvice(); advice != "" {
		findings = append(findings, check.Warn(advice,
			"the client can stay with a hung server long after another has taken over"))
	}
	findings = append(findings, p.deployment.DiagnoseSentinels(ctx, check)...)
	err := p.deployment.Use(ctx, func(client redis.UniversalClient) error {
		if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
			found, err := p.diagnoseCluster(ctx, cluster, topics)
			findings = append(findings, found...)
			return err
		}
		findings = append(findings, p.diagnosePrimary(ctx, primary{client: client}, topics)...)
		return nil
	})
	if err != nil {
		findings = append(findings, check.Fail("check the servers and the URL", "%v", p.explain(err)))
	}
	return check.OrOK(findings, "every write is synced, and streams are not evicted")
}

// diagnoseCluster checks every primary of a Cluster. It reports each finding once, with the addresses of all the
// primaries that it holds for.
func (p *Publisher) diagnoseCluster(
	ctx context.Context, cluster *redis.ClusterClient, topics []string,
) ([]finding.Finding, error) {
	var mu sync.Mutex
	addresses := map[finding.Finding][]string{}
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		nodeTopics := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool {
			// The look-up fails if the topic's primary is down. The error can be ignored, since that primary is
			// reported as down even with no topics to check.
			owner, _ := cluster.MasterForKey(ctx, topic)
			return owner != node
		})
		server := primary{client: node, cluster: cluster}
		found := p.diagnosePrimary(ctx, server, nodeTopics)
		mu.Lock()
		defer mu.Unlock()
		for _, f := range found {
			addresses[f] = append(addresses[f], server.address())
		}
		return nil
	})
	bySummary := func(a, b finding.Finding) int { return cmp.Compare(a.Summary, b.Summary) }
	findings := slices.SortedFunc(maps.Keys(addresses), bySummary)
	for i, f := range findings {
		findings[i].Summary = fmt.Sprintf("on %s: %s", strings.Join(slices.Sorted(slices.Values(addresses[f])), ", "), f.Summary)
	}
	return findings, err
}

// clusterSlots is the number of hash slots in every Cluster.
const clusterSlots = 16384

// pingKeyOn returns a key for a probe of this server, which is a trial write that stores nothing. In a Cluster it
// searches for a key in one of the server's own slots, because a node redirects a write to any other key without trying
// it.
func pingKeyOn(ctx context.Context, server primary) string {
	key := pingKey(0)
	for n := 1; server.cluster != nil && n < clusterSlots; n++ {
		if owner, err := primaryOf(ctx, server.cluster, key); err == nil && owner == server {
			break
		}
		key = pingKey(n)
	}
	return key
}

// diagnosePrimary runs all the checks on one server. The topics are those whose streams belong on that server.
func (p *Publisher) diagnosePrimary(ctx context.Context, server primary, topics []string) (findings []finding.Finding) {
	key := pingKeyOn(ctx, server)
	if len(topics) > 0 {
		key = topics[0]
	}
	switch err := server.client.Ping(ctx).Err(); {
	case redisconn.IsFromSentinels(err), redis.IsAuthError(err):
		// Every other check would fail for the same reason.
		return []finding.Finding{check.Fail("mend that; events wait in the outbox meanwhile",
			"the primary cannot be used: %v", p.explain(err))}
	case redisconn.SuggestsFailover(err) && !redis.IsMasterDownError(err):
		const cure = "bring the server back, or promote a replica; its topics wait in the outbox meanwhile"
		return []finding.Finding{check.Fail(cure, "the primary does not answer: %v", p.explain(err))}
	}
	if err := p.probe(ctx, server, key, false); err != nil {
		findings = append(findings, check.Fail("mend that; events wait in the outbox meanwhile",
			"writes fail: %v", p.explain(err)))
	}
	for _, topic := range topics {
		if kind := server.client.Type(ctx, topic).Val(); kind != "" && kind != "none" && kind != "stream" {
			findings = append(findings, check.Fail("rename or delete that key, or set a topic prefix",
				"the key %q holds a %s, not a stream", topic, kind))
		} else if kind == "stream" {
			findings = append(findings, p.diagnoseGrowth(ctx, server.client, topic)...)
		}
	}
	findings = append(findings, p.config.durability().DiagnoseSettings(ctx, server.client, check)...)
	text, err := server.client.Info(ctx).Result()
	if err != nil {
		return append(findings, check.Skip("allow the user +info, or check free memory and replicas by hand",
			"the server does not answer INFO"))
	}
	info := redisconn.ParseInfo(text)
	findings = slices.Concat(findings, diagnoseMemory(info), p.config.durability().DiagnoseReplication(info, check))
	switch {
	case info["cluster_enabled"] != "1" || isOpaque(server.client):
		return findings
	case server.cluster == nil:
		return append(findings, check.Fail("use a redis.ClusterClient, or open the URL with redisstreams.Open",
			"the server is a Cluster node, and the client reaches only its streams"))
	}
	return append(findings, diagnoseSlots(ctx, server)...)
}

func diagnoseMemory(info redisconn.Info) []finding.Finding {
	const cure = "raise maxmemory, or add trim=acknowledged to the relays' URL"
	limit := info.Number("maxmemory")
	used := info.Number("used_memory") - info.Number("mem_not_counted_for_evict")
	switch {
	case limit == 0 || strings.HasPrefix(info["maxmemory_policy"], "allkeys"):
		// The server never fills up: it has no limit, or it evicts keys, which DiagnoseSettings reports.
	case limit-used < minFreeMemory:
		return []finding.Finding{check.Fail(cure,
			"the server is full: less than 1 MiB of maxmemory is free, so batches are refused")}
	case used > limit/10*9:
		return []finding.Finding{check.Warn(cure, "over 90%% of maxmemory is in use")}
	}
	return nil
}

// diagnoseSlots checks, as one node sees it, that all of a Cluster's slots have a working primary and that none is moving.
func diagnoseSlots(ctx context.Context, server primary) (findings []finding.Finding) {
	state, stateErr := server.client.ClusterInfo(ctx).Result()
	nodes, nodesErr := server.client.ClusterNodes(ctx).Result()
	if cmp.Or(stateErr, nodesErr) != nil {
		return []finding.Finding{check.Skip("allow the user +cluster|info +cluster|nodes, or run redis-cli --cluster check",
			"the server does not show the state of the slots")}
	}
	info := redisconn.ParseInfo(state)
	if uncovered := clusterSlots - info.Number("cluster_slots_assigned") + info.Number("cluster_slots_fail"); uncovered > 0 {
		findings = append(findings, check.Fail(redisconn.UncoveredSlotsCure,
			"%d of the Cluster's slots have no working primary", uncovered))
	}
	if strings.Contains(nodes, "->-") { // That is how a node lists a slot that it is handing over.
		findings = append(findings, check.Warn("let the resharding end, or finish it with redis-cli --cluster fix",
			"a slot is being moved; with wait_replicas or wait_disk its streams wait until it has arrived"))
	}
	const coverage = "cluster-require-full-coverage"
	if server.client.ConfigGet(ctx, coverage).Val()[coverage] == "yes" {
		findings = append(findings, check.Warn("set "+coverage+" no",
			"%s is yes, so one shard that is down stops every topic", coverage))
	}
	return findings
}
