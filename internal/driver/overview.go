package driver

import "time"

// Overview is what a database knows for a status report. Package store joins its lists by topic, and adds
// up the relays' reports. A field means the same as the one of its name in store.Status and its parts.
type Overview struct {
	Backlogs  []Backlog
	Failures  []TopicFailures
	Scheduled ScheduledCount
	// Retries has the ten event types with the most failed attempts, most first.
	Retries []RetryCount
	// Relays, Consumers and Slots are sorted by name.
	Relays    []LiveRelay
	Consumers []ParkedCount
	Slots     []Slot
	Debezium  bool
	// Subscriptions are sorted by consumer, then by topic, and then by the time of their reports.
	Subscriptions []ReportingSubscription
}

// Backlog describes the pending events of a topic that has some.
type Backlog struct {
	Topic            string
	Pending          int64
	Estimated        bool
	OldestAgeSeconds float64
}

// TopicFailures describes a topic that has dead letters, or held keys: aggregates whose events wait after a failure.
type TopicFailures struct {
	Topic          string
	Dead, HeldKeys int64
	LastError      string
}

// RetryCount counts the events of one topic and type that have failed lately, and their failed attempts.
type RetryCount struct {
	Topic, Type      string
	Events, Attempts int64
}

// The values of [LiveRelay.Source] that every database has.
const (
	TableSource = "table"
	// StandbySource is that of a relay which owns no shards, because only one may work at a time.
	StandbySource = "standby"
)

// LiveRelay is a relay that is running: it has renewed its session in the database in time.
type LiveRelay struct {
	Name                  string
	StartedAt             time.Time
	Shards                []int
	Source, OffWALBecause string
	// Report holds the relay's errors and publishing delays, as it last stored them with [Session.Report].
	Report Report
}

// ParkedCount counts the messages of one topic that one consumer has parked, that is, stored to handle later.
type ParkedCount struct {
	Consumer, Topic string
	Dead, Waiting   int64
	LastError       string
}

// Slot is a logical replication slot, which only PostgreSQL has.
type Slot struct {
	Name              string
	Active, Temporary bool
	LagBytes          int64
}
