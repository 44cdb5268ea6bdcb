package redisconn

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// DiagnoseSentinels asks each Sentinel in the URL whether it reaches enough others for a failover, and returns a
// finding for each that does not. It returns nothing for a deployment without Sentinels, or for one that [FromClient]
// made, which has no URL.
func (d *Deployment) DiagnoseSentinels(ctx context.Context, check examine.Check) (findings []finding.Finding) {
	if d.url == nil || d.url.MasterName == "" {
		return nil
	}
	for _, address := range d.url.Addresses {
		options := d.url.Options
		options.Addr = address
		options.Username, options.Password = d.url.SentinelUsername, d.url.SentinelPassword
		options.DB = 0 // A Sentinel has no databases.
		sentinel := redis.NewSentinelClient(&options)
		err := sentinel.CkQuorum(ctx, d.url.MasterName).Err()
		_ = sentinel.Close() // The answer has arrived, so a failure to close changes nothing.
		switch {
		case hasErrorPrefix(err, "NOPERM"):
			return []finding.Finding{check.Skip("allow the Sentinels' user +sentinel|ckquorum",
				"the Sentinels do not show their quorum")}
		case hasErrorPrefix(err, "NOQUORUM"):
			findings = append(findings, check.Warn("bring Sentinels back",
				"the Sentinel %s reaches too few others for a failover: %v", address, err))
		case err != nil:
			findings = append(findings, check.Warn(cmp.Or(cureFor(err, true), "bring it back, or take it out of the URL"),
				"the Sentinel %s fails: %v", address, err))
		}
	}
	return findings
}
