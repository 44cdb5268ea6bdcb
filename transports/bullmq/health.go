package bullmq

import (
	"cmp"
	"context"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/broker/redisconn"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

const (
	// probeScript is a write that a full or read-only server refuses, and that stores nothing on any other.
	probeScript = "return redis.call('ZADD', KEYS[1], 'XX', 0, '0')"
	probeQueue  = "outbox-ping"

	check = examine.Check("bullmq")
)

// hashTag matches the part of a key's name by which a Cluster places it.
var hashTag = regexp.MustCompile(`^[^{]*\{[^}]+\}`)

// Ping implements [transports.Transport], with a write that stores nothing.
func (p *Publisher) Ping(ctx context.Context) error {
	return outcomes.CollectOne(ctx, transports.ErrUnavailable, func() error {
		err := p.deployment.Use(ctx, func(client redis.UniversalClient) error {
			server, err := p.serverOf(ctx, client, probeQueue)
			if err != nil {
				return err
			}
			timeLeft := redisconn.TimeLeft(ctx)
			pipeline := server.WithTimeout(timeLeft).Pipeline()
			probe := pipeline.Eval(ctx, probeScript, []string{p.url.Key(probeQueue, "meta")})
			waitOutcome := p.url.Redis.QueueWait(ctx, pipeline, timeLeft/2)
			_, _ = pipeline.Exec(ctx) // Each command has its own error.
			if redisconn.IsKeyForbidden(probe.Err()) {
				return nil // The user may be allowed just the keys of its own queues.
			}
			return cmp.Or(probe.Err(), waitOutcome())
		})
		if err != nil {
			return unavailable(err)
		}
		return nil
	})
}

// Diagnose implements [transports.Diagnoser]. It checks each topic's queue, and the settings of the servers that have them.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	findings := p.deployment.DiagnoseSentinels(ctx, check)
	err := p.deployment.Use(ctx, func(client redis.UniversalClient) error {
		_, isCluster := client.(*redis.ClusterClient)
		var checked []*redis.Client
		for _, queue := range append(slices.Clone(topics), probeQueue) {
			server, err := p.serverOf(ctx, client, queue)
			if err != nil {
				return err
			}
			if !slices.Contains(checked, server) {
				if err := server.Ping(ctx).Err(); err != nil {
					return err
				}
				checked = append(checked, server)
				findings = append(findings, p.diagnoseServer(ctx, server)...)
			}
			if queue != probeQueue {
				findings = append(findings, p.diagnoseQueue(ctx, server, queue, isCluster)...)
			}
		}
		return nil
	})
	if err != nil {
		findings = append(findings, check.Fail("check the servers and the URL", "%v", redisconn.Explain(err)))
	}
	return check.OrOK(findings, "every write is synced, and no queue is paused or lacks a worker")
}

func (p *Publisher) diagnoseServer(ctx context.Context, server *redis.Client) []finding.Finding {
	findings := p.url.Redis.DiagnoseSettings(ctx, server, check)
	info, err := server.Info(ctx, "replication").Result()
	if err != nil {
		return append(findings, check.Skip("allow the user +info, or check the replicas by hand",
			"the server does not answer INFO"))
	}
	return append(findings, p.url.Redis.DiagnoseReplication(redisconn.ParseInfo(info), check)...)
}

func (p *Publisher) diagnoseQueue(ctx context.Context, server *redis.Client, queue string, isCluster bool) []finding.Finding {
	if err := checkQueueName(queue); err != nil {
		return []finding.Finding{check.Fail("give it another name", "the topic %q is refused: %v", queue, err)}
	}
	if isCluster && !hashTag.MatchString(p.url.Key(queue, "")) {
		return []finding.Finding{check.Fail(hashTagCure, "the keys of queue %q lie in different slots", queue)}
	}
	isPaused, pausedErr := server.HExists(ctx, p.url.Key(queue, "meta"), "paused").Result()
	plain, plainErr := server.LLen(ctx, p.url.Key(queue, "wait")).Result()
	prioritized, prioritizedErr := server.ZCard(ctx, p.url.Key(queue, "prioritized")).Result()
	switch err := cmp.Or(pausedErr, plainErr, prioritizedErr); {
	case err != nil:
		return []finding.Finding{check.Fail("mend that", "the queue %q cannot be read: %v", queue, classify(err))}
	case isPaused:
		return []finding.Finding{check.Warn("resume it; its events wait in the outbox meanwhile",
			"the queue %q is paused", queue)}
	case plain+prioritized == 0:
		return nil
	}
	clients, err := server.ClientList(ctx).Result()
	if err != nil {
		return []finding.Finding{check.Skip("allow the user +client|list", "the workers of queue %q cannot be listed", queue)}
	}
	// A worker names its connection after its queue, and may add ":w:" and a name of its own.
	name := " name=" + p.url.Prefix + ":" + base64.StdEncoding.EncodeToString([]byte(queue))
	if strings.Contains(clients, name+" ") || strings.Contains(clients, name+":w:") {
		return nil
	}
	return []finding.Finding{check.Warn("start a Worker with that name and the prefix "+p.url.Prefix,
		"no worker is connected to the queue %q, where jobs wait: %d", queue, plain+prioritized)}
}
