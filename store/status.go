package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// Status is what an outbox owes, how it is getting on, and who is working on it.
type Status struct {
	// Topics lists, by name, those with a backlog, dead letters or recent traffic.
	Topics []TopicStatus `json:"topics"`
	// Retries lists the ten event types with the most failed attempts, among the
	// failing events and those that finished in the last day.
	Retries []RetryStatus `json:"retries"`
	// Relays lists the live relays, by name.
	Relays []RelayStatus `json:"relays"`
	// UnownedShards is how many of the 64 shards no live relay is working on.
	UnownedShards int `json:"unowned_shards"`
	// Consumers lists, by name and topic, the inboxes in this database that have parked messages.
	Consumers []ConsumerStatus `json:"consumers"`
	// Slots lists, by name, this database's replication slots, whoever made them.
	Slots []SlotStatus `json:"slots"`
	// Debezium is true while the outbox is set up for Debezium, and so needs no relay.
	Debezium bool `json:"debezium"`
}

// SlotStatus is a logical replication slot.
type SlotStatus struct {
	Name string `json:"name"`
	// Active is true while somebody reads it.
	Active bool `json:"active"`
	// Temporary is true of a relay's, which ends with its connection.
	Temporary bool `json:"temporary"`
	// LagBytes is how much WAL the server keeps for it.
	LagBytes int64 `json:"lag_bytes"`
}

// ConsumerStatus is what one consumer has parked of one topic.
type ConsumerStatus struct {
	Consumer string `json:"consumer"`
	Topic    string `json:"topic"`
	Dead     int64  `json:"dead"`
	// Waiting counts the messages that wait for a retry or behind another, up to 200,000 in all.
	Waiting int64 `json:"waiting"`
	// LastError is from one of the dead or waiting messages.
	LastError string `json:"last_error,omitempty"`
}

// TopicStatus is one topic's state.
type TopicStatus struct {
	Topic string `json:"topic"`
	// Pending includes the events behind held keys.
	Pending int64 `json:"pending"`
	// Estimated is true if the backlog is too large to count quickly, and was sampled.
	Estimated bool `json:"estimated"`
	// OldestAgeSeconds is how long the first pending event has waited.
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Dead             int64   `json:"dead"`
	// HeldKeys counts the keys that wait for a retry or behind a dead letter.
	HeldKeys int64 `json:"held_keys"`
	// LastError is from one of the dead letters or held keys.
	LastError string `json:"last_error,omitempty"`
	// PausedBecause is the broker's reason, while the topic refuses events.
	PausedBecause string `json:"paused_because,omitempty"`
	// PerSecond and the lags, from enqueue to acknowledgement, are what the live
	// relays saw in the last minute or less. The lags are good to 5%.
	PerSecond     float64 `json:"per_second"`
	LagP50Seconds float64 `json:"lag_p50_seconds"`
	LagP95Seconds float64 `json:"lag_p95_seconds"`
	LagP99Seconds float64 `json:"lag_p99_seconds"`
}

// RetryStatus is an event type that fails.
type RetryStatus struct {
	Topic    string `json:"topic"`
	Type     string `json:"event_type"`
	Events   int64  `json:"events"`
	Attempts int64  `json:"attempts"`
}

// RelayStatus is one live relay.
type RelayStatus struct {
	Name      string    `json:"name"`
	StartedAt time.Time `json:"started_at"`
	// Shards lists which of the 64 shards it owns.
	Shards []int `json:"shards"`
	// Source is where it gets events: "table", "wal", or "standby" while another relay has the WAL.
	Source string `json:"source"`
	// OffWALBecause is set while a relay that should read the WAL reads the table.
	OffWALBecause string `json:"off_wal_because,omitempty"`
	// BrokerError is set while it cannot publish.
	BrokerError string `json:"broker_error,omitempty"`
	// DatabaseError is set while it cannot read or record events.
	DatabaseError string `json:"database_error,omitempty"`
	// ThrottledBecause is set while events wait because the broker has asked it to slow down.
	ThrottledBecause string `json:"throttled_because,omitempty"`
}

// Status reports on the outbox. Its cost grows with the number of topics and dead
// letters, but not with the backlog or the history. It needs the primary server.
func (s *Store) Status(ctx context.Context) (Status, error) {
	if err := s.CheckSchema(ctx); err != nil {
		return Status{}, err
	}
	overview, err := s.db.Overview(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Topics:        topicStatuses(overview),
		Retries:       convertEach(overview.Retries, func(r driver.RetryCount) RetryStatus { return RetryStatus(r) }),
		Relays:        convertEach(overview.Relays, relayStatus),
		UnownedShards: driver.ShardCount,
		Consumers:     convertEach(overview.Consumers, func(c driver.ParkedCount) ConsumerStatus { return ConsumerStatus(c) }),
		Slots:         convertEach(overview.Slots, func(slot driver.Slot) SlotStatus { return SlotStatus(slot) }),
		Debezium:      overview.Debezium,
	}
	for _, relay := range overview.Relays {
		status.UnownedShards -= len(relay.Shards)
	}
	return status, nil
}

func relayStatus(relay driver.LiveRelay) RelayStatus {
	return RelayStatus{
		Name: relay.Name, StartedAt: relay.StartedAt.UTC(), Shards: relay.Shards,
		Source: relay.Source, OffWALBecause: relay.OffWALBecause,
		BrokerError: relay.Report.BrokerError, DatabaseError: relay.Report.DatabaseError,
		ThrottledBecause: relay.Report.Throttled,
	}
}

// topicStatuses joins what the tables and the relays' reports say of each topic, and sorts the topics by name.
func topicStatuses(overview driver.Overview) []TopicStatus {
	topics := map[string]*TopicStatus{}
	statusOf := func(topic string) *TopicStatus {
		if topics[topic] == nil {
			topics[topic] = &TopicStatus{Topic: topic}
		}
		return topics[topic]
	}
	for _, backlog := range overview.Backlogs {
		t := statusOf(backlog.Topic)
		t.Pending, t.Estimated, t.OldestAgeSeconds = backlog.Pending, backlog.Estimated, backlog.OldestAgeSeconds
	}
	for _, failures := range overview.Failures {
		t := statusOf(failures.Topic)
		t.Dead, t.HeldKeys, t.LastError = failures.Dead, failures.HeldKeys, failures.LastError
	}
	lags := map[string]driver.Histogram{}
	for _, relay := range overview.Relays {
		for topic, reason := range relay.Report.Paused {
			statusOf(topic).PausedBecause = reason
		}
		for topic, lag := range relay.Report.Lags {
			statusOf(topic).PerSecond += float64(lag.Count()) / cmp.Or(relay.Report.Seconds, 1)
			lag.Merge(lags[topic])
			lags[topic] = lag
		}
	}
	for topic, lag := range lags {
		t := statusOf(topic)
		t.LagP50Seconds, t.LagP95Seconds, t.LagP99Seconds = lag.Quantile(0.5), lag.Quantile(0.95), lag.Quantile(0.99)
	}
	return convertEach(slices.Sorted(maps.Keys(topics)), func(name string) TopicStatus { return *topics[name] })
}
