// Package wal has a forwarder get its events from PostgreSQL's write-ahead log, by logical
// replication, instead of polling the table:
//
//	log, err := wal.New(events, wal.Config{})
//	relay, err := forwarder.New(log, broker, forwarder.Config{})
//
// The replication slot is temporary, so a relay (a running forwarder) that stops leaves nothing to fill the disk.
// The table still says which events are unpublished, and is read whenever the log cannot be, so every guarantee
// holds as it does without the log. Of the relays that use the log, one works and the others stand by.
package wal

import (
	"cmp"
	"context"
	"errors"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/walreader"
	"github.com/outbox/outbox/internal/source"
	"github.com/outbox/outbox/internal/support/settings"
	"github.com/outbox/outbox/store"
)

// DefaultMaxSlotLagBytes is the default of [Config.MaxSlotLagBytes].
const DefaultMaxSlotLagBytes = 1 << 30

// Config holds the settings for reading the log. The zero value is ready to use.
type Config struct {
	// MaxSlotLagBytes is the most WAL that the slot may hold, checked every second. Past it the slot is
	// dropped, and made again once the relay has caught up from the table. It is at least 1 MiB. Allow for
	// half a minute of the server's WAL, since a slot holds that much even when its reader keeps up.
	MaxSlotLagBytes int64
	// URL is for the replication connection, if the store's own settings do not suit: they
	// lead through a pooler, or their role lacks REPLICATION. It must name the same database.
	URL string
}

// Store is an outbox that is read from the log. It is safe for concurrent use.
type Store struct{ reader *walreader.Reader }

// New returns a store for a forwarder. It does not touch the database.
func New(events *store.Store, config Config) (*Store, error) {
	if events == nil {
		return nil, errors.New("outbox: the store is nil")
	}
	maxSlotLagBytes := cmp.Or(config.MaxSlotLagBytes, DefaultMaxSlotLagBytes)
	reader, err := walreader.New(driver.Of(events), config.URL, maxSlotLagBytes)
	if err != nil {
		return nil, err
	}
	return &Store{reader}, settings.AtLeast("MaxSlotLagBytes", maxSlotLagBytes, 1<<20)
}

// Check returns an error, with advice on mending it, for whatever keeps the log from being read. A forwarder only
// logs such problems and carries on from the table, so call Check if the program should fail at start-up instead.
func (s *Store) Check(ctx context.Context) error { return s.reader.Check(ctx) }

// Diagnose makes the checks of [Store.Check], and returns the results as findings for package doctor's report.
func (s *Store) Diagnose(ctx context.Context) []finding.Finding { return s.reader.Diagnose(ctx) }

// Source is how a forwarder reads the store. Applications have no use for it, and
// what it returns is not covered by the compatibility promise.
func (s *Store) Source() source.Source { return s.reader.Source() }
