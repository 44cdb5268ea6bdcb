package health_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/store"
)

func TestOnlyAConsumerThatNeedsAttentionIsReported(t *testing.T) {
	type status = store.SubscriptionStatus
	now := time.Now()
	hourAgo, none, some := now.Add(-time.Hour), new(int64(0)), new(int64(300))
	running := func(s status) status {
		s.Processes, s.LastSeenAt = 1, now
		return s
	}
	for name, c := range map[string]struct {
		status status
		want   health.State
	}{
		"idle for an hour":       {running(status{LagMessages: none, LastProgressAt: hourAgo}), health.Running},
		"idle until just now":    {running(status{LagMessages: some, BehindSeconds: 4, LastProgressAt: hourAgo}), health.Running},
		"just started":           {running(status{LagMessages: some, BehindSeconds: 30}), health.Running},
		"busy, between messages": {running(status{LagMessages: some, BehindSeconds: 3600, LastProgressAt: now, DelaySeconds: 20}), health.Running},
		"within a long time-out": {
			running(status{LagMessages: some, BehindSeconds: 90, InHand: 1, Oldest: &store.InHandStatus{AgeSeconds: 90}}), health.Running,
		},
		"caught up with a replay": {running(status{LagMessages: none, DelaySeconds: 3600}), health.Running},
		"stuck, with no lag":      {running(status{InHand: 1, Oldest: &store.InHandStatus{Stuck: true}}), health.Stuck},
		"in an outage":            {running(status{Error: "down", Oldest: &store.InHandStatus{Stuck: true}}), health.Failing},
		"late":                    {running(status{LagMessages: some, LastProgressAt: now, DelaySeconds: 301}), health.Late},
		"no longer progressing":   {running(status{LagMessages: some, BehindSeconds: 61, LastProgressAt: hourAgo}), health.Stalled},
		"never progressing":       {running(status{LagMessages: some, BehindSeconds: 61}), health.Stalled},
		"stopped and owed":        {status{LagMessages: some, LastSeenAt: hourAgo}, health.Unattended},
		"stopped and not owed":    {status{LagMessages: none, LastSeenAt: hourAgo}, health.Stopped},
		"stopped, with no broker": {status{LastSeenAt: hourAgo}, health.Stopped},
		"restarting":              {status{LagMessages: some, LastSeenAt: now.Add(-10 * time.Second)}, health.Stopped},
		"retired":                 {status{LagMessages: some, LastSeenAt: now.AddDate(0, 0, -8)}, health.Stopped},
	} {
		state := health.Judge(c.status, health.DefaultLateAfter)
		assert.Equal(t, c.want, state, name)
		summary, cure := health.Explain(c.status, state, store.Config{})
		assert.Equal(t, state.IsStuck() || state.IsBehind(), summary != "" && cure != "", name)
	}
}

func TestNobodyIsToldToParkTheFirstEventOfAStuckBatch(t *testing.T) {
	stuck := store.SubscriptionStatus{Oldest: &store.InHandStatus{Stuck: true, BatchSize: 20}}
	summary, cure := health.Explain(stuck, health.Stuck, store.Config{})
	assert.Contains(t, summary, "in a batch of 20")
	assert.Contains(t, cure, "HandlerTimeout")
	assert.NotContains(t, cure, "consumers park")
}
