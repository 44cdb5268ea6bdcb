package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Status is what an outbox owes, and who is working on it.
type Status struct {
	// Topics lists those with pending events or dead letters, by name.
	Topics []TopicStatus `json:"topics"`
	// Relays lists the live relays, by name.
	Relays []RelayStatus `json:"relays"`
}

// TopicStatus is one topic's backlog.
type TopicStatus struct {
	Topic   string `json:"topic"`
	Pending int64  `json:"pending"`
	// OldestAgeSeconds is how long the oldest pending event has waited.
	OldestAgeSeconds float64 `json:"oldest_age_seconds"`
	Dead             int64   `json:"dead"`
	// HeldKeys counts the keys that wait for a retry or behind a dead letter.
	HeldKeys int64 `json:"held_keys"`
}

// RelayStatus is one live relay.
type RelayStatus struct {
	Name      string    `json:"name"`
	StartedAt time.Time `json:"started_at"`
	// Shards lists which of the 64 shards it owns.
	Shards []int `json:"shards"`
}

// Status reports the backlog and the live relays.
func (s *Store) Status(ctx context.Context) (Status, error) {
	if err := s.CheckSchema(ctx); err != nil {
		return Status{}, err
	}
	status := Status{Topics: []TopicStatus{}, Relays: []RelayStatus{}}
	err := s.transact(ctx,
		sqlOf(`
			SELECT destination, count(*) FILTER (WHERE dead_at IS NULL),
			       greatest(extract(epoch FROM clock_timestamp() - min(created_at) FILTER (WHERE dead_at IS NULL)), 0)::float8,
			       count(dead_at),
			       (SELECT count(*) FROM public.outbox_holds h WHERE h.topic = e.destination AND due_at > now())
			FROM public.outbox_events e GROUP BY destination ORDER BY destination`).each(func(row pgx.Row) error {
			var topic TopicStatus
			err := row.Scan(&topic.Topic, &topic.Pending, &topic.OldestAgeSeconds, &topic.Dead, &topic.HeldKeys)
			status.Topics = append(status.Topics, topic)
			return err
		}),
		sqlOf(`
			SELECT name, started_at, ARRAY(SELECT shard FROM public.outbox_leases WHERE relay = token ORDER BY shard)
			FROM public.outbox_relays WHERE expires_at > clock_timestamp() ORDER BY name, started_at`).each(func(row pgx.Row) error {
			var relay RelayStatus
			err := row.Scan(&relay.Name, &relay.StartedAt, &relay.Shards)
			status.Relays = append(status.Relays, relay)
			return err
		}))
	return status, err
}
