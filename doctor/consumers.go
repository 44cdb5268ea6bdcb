package doctor

import (
	"context"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
)

const consumers = examine.Check("consumers")

// checkConsumers reports the consumers that are stuck or falling behind. It finds nothing if no inbox has run on the database.
func checkConsumers(
	ctx context.Context, subscriptions []store.SubscriptionStatus, config store.Config, options Options,
) (findings []finding.Finding) {
	if len(subscriptions) == 0 {
		return nil
	}
	if err := health.AskAboutMissed(ctx, options.Broker, subscriptions); err != nil {
		findings = append(findings, consumers.Skip("run `outbox consumers` with the URL of the consumers' broker",
			"the broker did not tell the lag of a consumer that has stopped: %v", err))
	}
	processes := 0
	for _, s := range subscriptions {
		processes += s.Processes
		state := health.Judge(s, options.OldAfter)
		switch summary, cure := health.Explain(s, state, config); {
		case state.IsStuck() || state == health.Stalled:
			findings = append(findings, consumers.Fail(cure, "%s", summary))
		case state.IsBehind(): // A late consumer may be catching up, and a stopped one may have been stopped on purpose.
			findings = append(findings, consumers.Warn(cure, "%s", summary))
		}
	}
	return consumers.OrOK(findings, "none is known to be stuck or behind; live subscriptions: %d", processes)
}
