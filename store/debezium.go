package store

import (
	"context"
	"errors"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
)

// DebeziumSQL returns what [Store.SetDebezium] runs, for a migration tool. Run it in a
// transaction of its own.
func DebeziumSQL(config Config, enabled bool) (string, error) {
	config, err := config.resolve()
	if err != nil {
		return "", err
	}
	return postgres.DebeziumSQL(config.tables(), enabled), nil
}

// SetDebezium adds or removes what Debezium's connector needs: columns that hold each event as it is sent
// to Kafka, and a function, called by the connector's periodic heartbeat, that moves sent events to the
// history table. It must run as the tables' owner, locks writers out while it rewrites the pending events,
// and is safe to repeat. Writers and relays (forwarders) work with or without these additions.
func (s *Store) SetDebezium(ctx context.Context, enabled bool) error {
	db, err := driver.As[driver.Debezium](s.db, "Debezium")
	if err != nil {
		return err
	}
	if err := s.CheckSchema(ctx); err != nil {
		return err
	}
	if enabled {
		dead, err := s.db.CountDead(ctx, driver.Selection{})
		if err != nil {
			return err
		}
		if dead > 0 {
			return errors.New("outbox: Debezium would send the dead letters, and stop at one that Kafka refuses; " +
				"retry or discard them first")
		}
	}
	return db.SetDebezium(ctx, enabled)
}
