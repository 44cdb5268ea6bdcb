package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/support/retry"
)

// SubscriptionStatus is how one consumer is getting on with one topic, as its processes last reported.
type SubscriptionStatus struct {
	Consumer string `json:"consumer"`
	// Topic is the name that the consumer subscribes to at its broker.
	Topic string `json:"topic"`
	// Processes counts those that are subscribed now, with any that stand by.
	Processes int `json:"processes"`
	// LastSeenAt is the time of the latest report.
	LastSeenAt time.Time `json:"last_seen_at"`
	// LastProgressAt is when a message was last handled, parked or found to be a duplicate, if a report tells.
	LastProgressAt time.Time `json:"last_progress_at,omitzero"`
	// LagMessages is how many messages the broker still owes to the consumer. It is nil if no process is running,
	// or if the subscriber cannot tell.
	LagMessages *int64 `json:"lag_messages"`
	// BehindSeconds is how long a running process has seen a lag without a break. It tells a consumer that has
	// stalled from one that was idle until a moment ago.
	BehindSeconds float64 `json:"behind_seconds"`
	// DelaySeconds is how long ago the broker's latest event had been enqueued when it arrived. A replayed event
	// counts from its first enqueue. It is 0 if nothing has arrived for a minute.
	DelaySeconds float64 `json:"delay_seconds"`
	// InHand counts the messages that handlers are at work on, or that come again and again during an outage.
	InHand int `json:"in_hand"`
	// Oldest is the one of those that has been in hand the longest, or nil.
	Oldest *InHandStatus `json:"oldest_in_hand"`
	// Error is set while a process can neither handle nor park its messages.
	Error string `json:"error,omitempty"`
}

// InHandStatus is a message that a consumer has in hand.
type InHandStatus struct {
	ID          uuid.UUID `json:"id"`
	Type        string    `json:"event_type"`
	AggregateID string    `json:"aggregate_id"`
	AgeSeconds  float64   `json:"age_seconds"`
	// Stuck is true past 30 seconds, or past the inbox's handler time-out if that is longer.
	Stuck bool `json:"stuck"`
	// BatchSize is the size of the batch that the message leads, or 0. Any message of a batch may be the slow one.
	BatchSize int `json:"batch_size,omitempty"`
	// Process is the host name and the id of the process that has it.
	Process string `json:"process"`
}

// subscriptionStatuses adds up the reports of each consumer and topic. They come sorted by those, and then by time.
func subscriptionStatuses(reports []driver.ReportingSubscription) []SubscriptionStatus {
	statuses := []SubscriptionStatus{}
	for i, reporting := range reports {
		if i == 0 || reporting.Consumer != reports[i-1].Consumer || reporting.Topic != reports[i-1].Topic {
			statuses = append(statuses, SubscriptionStatus{Consumer: reporting.Consumer, Topic: reporting.Topic})
		}
		statuses[len(statuses)-1].add(reporting)
	}
	return statuses
}

func (s *SubscriptionStatus) add(reporting driver.ReportingSubscription) {
	report := reporting.Report
	s.LastSeenAt = reporting.SeenAt.UTC()
	if since := report.SinceProgressSeconds; since != nil {
		if at := s.LastSeenAt.Add(-time.Duration(*since * float64(time.Second))); at.After(s.LastProgressAt) {
			s.LastProgressAt = at
		}
	}
	if !reporting.IsAlive {
		return
	}
	s.Processes++
	s.InHand += report.InHand
	s.BehindSeconds = max(s.BehindSeconds, report.BehindSeconds)
	s.DelaySeconds = max(s.DelaySeconds, report.DelaySeconds)
	s.Error = cmp.Or(report.Error, s.Error)
	// Each process reports the whole consumer's lag, but on RabbitMQ only the one that reads knows all of it.
	if report.LagMessages != nil && (s.LagMessages == nil || *report.LagMessages > *s.LagMessages) {
		s.LagMessages = report.LagMessages
	}
	if oldest := report.Oldest; oldest != nil && (s.Oldest == nil || oldest.AgeSeconds > s.Oldest.AgeSeconds) {
		s.Oldest = &InHandStatus{
			ID: oldest.ID, Type: oldest.Type, AggregateID: oldest.AggregateID,
			AgeSeconds: oldest.AgeSeconds, Stuck: oldest.IsStuck, BatchSize: oldest.BatchSize, Process: report.Process,
		}
	}
}

// parkPatience covers a process's next heartbeat, and the time that it gives a handler to stop, several times over.
const parkPatience = 15 * time.Second

// ParkInHand has a running consumer interrupt its handler on an event, and park that as a dead letter. Other keys
// then flow, and [Store.RetryDead] and [Store.DiscardDead] decide what becomes of the event. It returns once
// the event is parked, or with an error if no process has done so within 15 seconds.
func (s *Store) ParkInHand(ctx context.Context, consumer string, id uuid.UUID) error {
	if consumer == "" || consumer == AnyConsumer || id == uuid.Nil {
		return errors.New("outbox: name one consumer and one event to park")
	}
	selection, err := s.resolve(ctx, Filter{Consumer: consumer, IDs: []uuid.UUID{id}})
	if err != nil {
		return err
	}
	for began := time.Now(); time.Since(began) < parkPatience; retry.Sleep(ctx, 250*time.Millisecond) {
		dead, err := s.db.Events(ctx, driver.Lookup{Selection: selection, Status: driver.Dead, Limit: 1})
		if err != nil || len(dead) > 0 {
			return err
		}
		// The request is repeated, since the event may move to another process, or another request replace this one.
		anyAlive, err := s.db.RequestPark(ctx, consumer, id)
		if err != nil {
			return err
		}
		if !anyAlive {
			return fmt.Errorf("outbox: no process of the consumer %q is running on this database; `outbox consumers` lists them",
				consumer)
		}
	}
	return fmt.Errorf("outbox: the consumer %q has not parked %s; it may have finished with it, "+
		"and `outbox consumers` shows what it has in hand", consumer, id)
}
