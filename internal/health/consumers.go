package health

import (
	"context"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// Consumers is the doctor's check of how consumers are getting on.
const Consumers = examine.Check("consumers")

// CheckConsumers reports the consumers that are stuck or falling behind. It finds nothing if no inbox has run on the database.
// It fills in the lags of stopped consumers that the broker, which may be nil, can tell.
func CheckConsumers(
	ctx context.Context, subscriptions []store.SubscriptionStatus, config store.Config,
	broker transports.Transport, lateAfter time.Duration,
) (findings []finding.Finding) {
	if len(subscriptions) == 0 {
		return nil
	}
	if err := AskAboutMissed(ctx, broker, subscriptions); err != nil {
		findings = append(findings, Consumers.Skip("run `outbox consumers` with the URL of the consumers' broker",
			"the broker did not tell the lag of a consumer that has stopped: %v", err))
	}
	processes := 0
	for _, s := range subscriptions {
		processes += s.Processes
		state := Judge(s, lateAfter)
		switch summary, cure := Explain(s, state, config); {
		case state.IsStuck() || state == Stalled:
			findings = append(findings, Consumers.Fail(cure, "%s", summary))
		case state.IsBehind(): // A late consumer may be catching up, and a stopped one may have been stopped on purpose.
			findings = append(findings, Consumers.Warn(cure, "%s", summary))
		}
	}
	return Consumers.OrOK(findings, "none is known to be stuck or behind; live subscriptions: %d", processes)
}
