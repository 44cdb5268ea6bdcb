package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// Status describes an outbox's unpublished events, its failures, and its relays, the forwarders that publish the events.
type Status struct {
	// Topics lists, by name, the topics with a backlog, recent traffic or dead letters, which are events that are tried no more.
	Topics []TopicStatus `json:"topics"`
	// Scheduled counts the events that have been enqueued for later.
	Scheduled ScheduledStatus `json:"scheduled"`
	// Retries lists the ten event types with the most failed attempts, among the
	// failing events and those that finished in the last day.
	Retries []RetryStatus `json:"retries"`
	// Relays lists the live relays, by name.
	Relays []RelayStatus `json:"relays"`
	// UnownedShards is how many of the 64 shards no live relay is working on. Events are split into
	// shards by aggregate id, so that relays can share them out. It is 0 while every relay is idle.
	UnownedShards int `json:"unowned_shards"`
	// Consumers lists, by name and topic, the inboxes in this database that have parked messages, which
	// are those that a consumer has stored to handle later.
	Consumers []ConsumerStatus `json:"consumers"`
	// Subscriptions lists, by consumer and topic, the inboxes in this database that are running or have run.
	Subscriptions []SubscriptionStatus `json:"subscriptions"`
	// Slots lists, by name, this database's replication slots, whoever made them.
	Slots []SlotStatus `json:"slots"`
	// Debezium is true while the outbox is set up for Debezium, and so needs no relay.
	Debezium bool `json:"debezium"`
}

// ScheduledStatus counts the events with an [outbox.Schedule] that no relay has made pending yet.
type ScheduledStatus struct {
	Waiting int64 `json:"waiting"`
	// Overdue counts those of them whose time has come. With a relay running, each is so for a few milliseconds.
	Overdue int64 `json:"overdue"`
	// Estimated is true if there are too many to count quickly, and they were sampled.
	Estimated bool `json:"estimated"`
	// OverdueSeconds is how long the first of them has been overdue.
	OverdueSeconds float64 `json:"overdue_seconds"`
}

// SlotStatus is a logical replication slot.
type SlotStatus struct {
	Name string `json:"name"`
	// Active is true while a connection reads the slot.
	Active bool `json:"active"`
	// Temporary is true if the slot is dropped when its connection ends, as a relay's slot is.
	Temporary bool `json:"temporary"`
	// LagBytes is how much of the write-ahead log (WAL) the server keeps for the slot.
	LagBytes int64 `json:"lag_bytes"`
}

// ConsumerStatus is what one consumer has parked of one topic.
type ConsumerStatus struct {
	Consumer string `json:"consumer"`
	Topic    string `json:"topic"`
	Dead     int64  `json:"dead"`
	// Waiting counts the messages that wait for a retry or behind an earlier message. Counting stops at
	// 200,000 over all consumers and topics.
	Waiting int64 `json:"waiting"`
	// LastError is the text of the handler's latest error on one of the dead or waiting messages.
	LastError string `json:"last_error,omitempty"`
}

// TopicStatus is one topic's state.
type TopicStatus struct {
	Topic string `json:"topic"`
	// Pending counts the events that wait to be published, including those of the keys that HeldKeys counts.
	Pending int64 `json:"pending"`
	// Estimated is true if the backlog is too large to count quickly, and was sampled.
	Estimated bool `json:"estimated"`
	// OldestAgeSeconds is how long the first pending event has waited.
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Dead             int64   `json:"dead"`
	// HeldKeys counts the keys (the topic's aggregate ids) whose events wait for a retry or behind a dead letter.
	HeldKeys int64 `json:"held_keys"`
	// LastError is the text of the latest error of one of the dead letters or of the events that wait for a retry.
	LastError string `json:"last_error,omitempty"`
	// PausedBecause is the broker's reason, while the topic refuses events.
	PausedBecause string `json:"paused_because,omitempty"`
	// PerSecond is the rate of publishing, and the lags are percentiles of the time from enqueue to the broker's
	// acknowledgement, accurate to 5%. All cover what the live relays saw in the last minute or less.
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
	// Source is where it gets events: "table", "wal", or "standby" while another relay reads the WAL, or an SQLite database.
	// A relay of many tenants is "idle", and owns no shards, while this outbox has no work for it.
	Source string `json:"source"`
	// OffWALBecause says why a relay that should read the WAL is reading the table. Otherwise it is empty.
	OffWALBecause string `json:"off_wal_because,omitempty"`
	// BrokerError is the broker's error while the relay cannot publish.
	BrokerError string `json:"broker_error,omitempty"`
	// DatabaseError is the database's error while the relay cannot read or record events.
	DatabaseError string `json:"database_error,omitempty"`
	// ThrottledBecause gives the reason while events wait because the broker has asked the relay to slow down.
	ThrottledBecause string `json:"throttled_because,omitempty"`
	// Mirrors lists its routes that go to several brokers. It is empty if there are none, and nil
	// if the relay does not say, as one of the first release does not.
	Mirrors []MirrorStatus `json:"mirrors"`
}

// MirrorStatus is a relay's route to several brokers.
type MirrorStatus struct {
	// Topic is a name, or a prefix followed by "*".
	Topic string `json:"topic"`
	// Except lists those of its topics that an earlier route sends to a single broker.
	Except []string `json:"except,omitempty"`
	// Brokers has the names that the relay's routes use for them.
	Brokers []string `json:"brokers"`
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
		Scheduled:     ScheduledStatus(overview.Scheduled),
		Retries:       convertEach(overview.Retries, func(r driver.RetryCount) RetryStatus { return RetryStatus(r) }),
		Relays:        convertEach(overview.Relays, relayStatus),
		UnownedShards: driver.ShardCount,
		Consumers:     convertEach(overview.Consumers, func(c driver.ParkedCount) ConsumerStatus { return ConsumerStatus(c) }),
		Subscriptions: subscriptionStatuses(overview.Subscriptions),
		Slots:         convertEach(overview.Slots, func(slot driver.Slot) SlotStatus { return SlotStatus(slot) }),
		Debezium:      overview.Debezium,
	}
	for _, relay := range overview.Relays {
		status.UnownedShards -= len(relay.Shards)
	}
	isAtWork := func(relay driver.LiveRelay) bool { return relay.Source != driver.IdleSource }
	if len(overview.Relays) > 0 && !slices.ContainsFunc(overview.Relays, isAtWork) {
		status.UnownedShards = 0
	}
	return status, nil
}

func relayStatus(relay driver.LiveRelay) RelayStatus {
	return RelayStatus{
		Name: relay.Name, StartedAt: relay.StartedAt.UTC(), Shards: relay.Shards,
		Source: relay.Source, OffWALBecause: relay.OffWALBecause,
		BrokerError: relay.Report.BrokerError, DatabaseError: relay.Report.DatabaseError,
		ThrottledBecause: relay.Report.Throttled, Mirrors: mirrorStatuses(relay.Report.Setup),
	}
}

func mirrorStatuses(setup *driver.RelaySetup) []MirrorStatus {
	if setup == nil {
		return nil
	}
	mirrors := []MirrorStatus{}
	for i, route := range setup.Routes {
		if !route.IsMirror() {
			continue
		}
		mirror := MirrorStatus{Topic: route.Topic, Brokers: route.To}
		for _, earlier := range setup.Routes[:i] {
			if !earlier.IsMirror() && route.Matches(earlier.Topic) {
				mirror.Except = append(mirror.Except, earlier.Topic)
			}
		}
		mirrors = append(mirrors, mirror)
	}
	return mirrors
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
