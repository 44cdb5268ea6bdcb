package store

import (
	"github.com/outbox/outbox/internal/postgres"
)

// Duty is what a database role does with an outbox. None needs DDL rights.
type Duty string

// The duties.
const (
	// DutyWriter enqueues, and may call Migrate when there is nothing to migrate.
	DutyWriter Duty = "writer"
	// DutyRelay publishes events to a broker, and deletes old ones from history.
	DutyRelay Duty = "relay"
	// DutyOperator looks things up, retries, discards, replays and prunes.
	DutyOperator Duty = "operator"
	// DutyConsumer runs an inbox. To enqueue follow-up events it must be a DutyWriter too.
	DutyConsumer Duty = "consumer"
	// DutyDebezium is the duty of Debezium's connector. Grant it after [Store.SetDebezium], which makes
	// a table that it needs. The role also needs the REPLICATION attribute.
	DutyDebezium Duty = "debezium"
)

// GrantSQL returns the statements that let a PostgreSQL role do a duty, and no more.
func GrantSQL(config Config, duty Duty, role string) (string, error) {
	config, err := config.resolve()
	if err != nil {
		return "", err
	}
	return postgres.GrantSQL(config.tables(), string(duty), role)
}
