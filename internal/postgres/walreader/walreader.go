// Package walreader feeds a relay from PostgreSQL's write-ahead log (WAL), by logical replication.
// Package store/wal is its public face.
//
// It wraps the driver's session, and answers that session's scans. A goroutine, the stream, decodes
// committed inserts into a cache. A scan takes events from the cache, and has the table confirm that
// they are pending and that none is missing. Whenever the cache cannot answer, the table does. So a slow or
// broken stream costs only time, and the forwarder is the same for both sources.
package walreader

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/internal/postgres/primary"
)

// Reader reads one outbox's events from the log. It is safe for concurrent use.
type Reader struct {
	db              *postgres.Driver
	maxSlotLagBytes int64
	// conn has the settings for the replication connection, or is nil if those are the store's.
	conn *pgconn.Config
}

// New returns a reader whose slot may hold maxSlotLagBytes of WAL. It connects for replication at url or,
// if that is empty, as the store does. It does not touch the database.
func New(database driver.Driver, url string, maxSlotLagBytes int64) (*Reader, error) {
	db, err := driver.As[*postgres.Driver](database, "reading the WAL")
	if err != nil {
		return nil, err
	}
	reader := &Reader{db: db, maxSlotLagBytes: maxSlotLagBytes}
	if url != "" {
		parsed, err := pgurl.Parse(url)
		if err != nil {
			return nil, fmt.Errorf("outbox: the URL for replication: %w", err)
		}
		reader.conn = &parsed.ConnConfig.Config
		primary.Seek(reader.conn)
	}
	return reader, nil
}

// Source returns the source for one forwarder.
func (r *Reader) Source() driver.Source { return &logSource{Source: r.db, reader: r} }

// logSource is the driver's source, with sessions that read the log.
type logSource struct {
	driver.Source
	reader *Reader
	// caches has the *cache of each live stream as a key.
	caches sync.Map
}

func (l *logSource) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	onTable, err := l.reader.db.JoinForWAL(ctx, member)
	if err != nil {
		return nil, err
	}
	return newSession(l, onTable, member), nil
}

// Acknowledge also removes the events from the caches, which would otherwise offer them again.
func (l *logSource) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	err := l.Source.Acknowledge(ctx, events, keepHistory)
	if err != nil && !errors.As(err, new(driver.LockedError)) {
		return err
	}
	for key := range l.caches.Range {
		key.(*cache).remove(events)
	}
	return err
}
