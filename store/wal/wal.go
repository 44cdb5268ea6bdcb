// Package wal has a forwarder get its events from PostgreSQL's write-ahead log, by logical
// replication, instead of polling the table:
//
//	log, err := wal.New(events, wal.Config{})
//	relay, err := forwarder.New(log, broker, forwarder.Config{})
//
// The slot is temporary, so a relay that stops leaves nothing to fill the disk. The table still
// says what is owed, and is read whenever the log cannot be, so every guarantee holds as before.
// Of the relays that use the log, one works and the others stand by.
package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/internal/postgres/primary"
	"github.com/outbox/outbox/internal/postgres/replication"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/store"
)

// DefaultMaxSlotLagBytes is the default of [Config.MaxSlotLagBytes].
const DefaultMaxSlotLagBytes = 1 << 30

// Config holds the settings for reading the log. The zero value is ready to use.
type Config struct {
	// MaxSlotLagBytes is the most WAL that the slot may hold, checked every second. Past it the
	// slot is dropped, and made again once the relay has caught up from the table. It is at
	// least 1 MiB. Allow for half a minute of the server's WAL, which even a prompt slot holds.
	MaxSlotLagBytes int64
	// URL is for the replication connection, if the store's own settings do not suit: they
	// lead through a pooler, or their role lacks REPLICATION. It must name the same database.
	URL string
}

// Store is an outbox that is read from the log. It is safe for concurrent use.
type Store struct {
	table           replication.Table
	maxSlotLagBytes int64
	conn            *pgconn.Config
}

// New returns a store for a forwarder. It does not touch the database.
func New(events *store.Store, config Config) (*Store, error) {
	if events == nil {
		return nil, errors.New("outbox: the store is nil")
	}
	s := &Store{table: events.Source().(replication.Table), maxSlotLagBytes: cmp.Or(config.MaxSlotLagBytes, DefaultMaxSlotLagBytes)} //nolint:forcetypeassert // The store's always is.
	if config.URL != "" {
		parsed, err := pgurl.Parse(config.URL)
		if err != nil {
			return nil, fmt.Errorf("outbox: the URL for replication: %w", err)
		}
		s.conn = &parsed.ConnConfig.Config
		primary.Seek(s.conn)
	}
	return s, settings.AtLeast("MaxSlotLagBytes", s.maxSlotLagBytes, 1<<20)
}

// Source is how a forwarder reads the store. Applications have no use for it, and
// what it returns is not covered by the compatibility promise.
func (s *Store) Source() driver.Source { return &logSource{Source: s.table, store: s} }

type logSource struct {
	driver.Source
	store *Store
	// caches holds those of the live streams, as keys.
	caches sync.Map
}

func (l *logSource) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	inner, err := l.store.table.JoinForLog(ctx, member)
	if err != nil {
		return nil, err
	}
	return newSession(l, inner, member), nil
}

func (l *logSource) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	err := l.Source.Acknowledge(ctx, events, keepHistory)
	if err != nil && !errors.As(err, new(driver.LockedError)) {
		return err
	}
	for key := range l.caches.Range {
		key.(*cache).remove(events) //nolint:forcetypeassert // It holds nothing else.
	}
	return err
}
