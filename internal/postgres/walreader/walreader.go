// Package walreader feeds a relay from PostgreSQL's write-ahead log (WAL), by logical replication.
// Package store/wal is its public face.
//
// It wraps the PostgreSQL driver's session, through which a relay scans the events table for pending events, and
// answers those scans itself. A goroutine, the stream, decodes committed inserts into a cache. A scan takes events from
// the cache, and has the table confirm that they are pending and that none is missing. Whenever the cache cannot
// answer, the table does. So a slow or broken stream costs only time, and the forwarder, the relay's publishing loop,
// works the same with the log as without it.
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
	// conn has the settings for the replication connection. If it is nil, the settings of the store's own pool are used.
	conn *pgconn.Config
}

// New returns a reader whose replication slot is dropped if it holds back more than maxSlotLagBytes of WAL. It connects
// for replication at url or, if that is empty, as the store does. It does not touch the database.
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

// Source returns what one forwarder reads its events from: the driver's own source, with sessions that read the log.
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

// Acknowledge has the driver record the events as published. It also removes them from the caches, which would
// otherwise offer them again.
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
