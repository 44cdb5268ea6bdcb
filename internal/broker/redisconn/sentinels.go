package redisconn

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// DiagnoseSentinels asks each Sentinel in the URL, if it has any, whether a failover could take place.
func (d *Deployment) DiagnoseSentinels(ctx context.Context, check examine.Check) (findings []finding.Finding) {
	if d.url == nil || d.url.MasterName == "" {
		return nil
	}
	for _, address := range d.url.Addresses {
		options := d.url.Options
		options.Addr, options.Username, options.Password, options.DB = address, d.url.SentinelUsername, d.url.SentinelPassword, 0
		sentinel := redis.NewSentinelClient(&options)
		err := sentinel.CkQuorum(ctx, d.url.MasterName).Err()
		_ = sentinel.Close() // Its answer is in.
		switch {
		case hasCode(err, "NOPERM"):
			return []finding.Finding{check.Skip("allow the Sentinels' user +sentinel|ckquorum",
				"the Sentinels do not show their quorum")}
		case hasCode(err, "NOQUORUM"):
			findings = append(findings, check.Warn("bring Sentinels back",
				"the Sentinel %s reaches too few others for a failover: %v", address, err))
		case err != nil:
			findings = append(findings, check.Warn(cmp.Or(cure(err, true), "bring it back, or take it out of the URL"),
				"the Sentinel %s fails: %v", address, err))
		}
	}
	return findings
}
