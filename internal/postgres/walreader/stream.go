package walreader

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/outbox/outbox/internal/postgres"
)

const (
	statusInterval = time.Second
	// maxSilence is how long the server may leave our requests for a reply unanswered.
	maxSilence = 20 * time.Second
	// closeTimeout is how long to spend on closing the connection. If that fails, the server drops the slot
	// when it notices the silence.
	closeTimeout = time.Second
)

// stream creates one temporary replication slot, and decodes the events from it into a cache until the stream is
// stopped or fails. It never waits for those events to be published: whatever the cache has no room for is read from
// the table instead. So during a broker's outage the slot holds no WAL back, and the server does not time the
// connection out.
type stream struct {
	cache     *cache
	startedAt time.Time
	// ready is set once every later commit will be decoded.
	ready atomic.Bool
	stop  context.CancelFunc
	// ended is closed after err is set.
	ended chan struct{}
	err   error

	conn     *pgconn.PgConn
	decoder  *decoder
	position pglogrepl.LSN
}

func (l *logSource) startStream(ctx context.Context, cacheBytes int, wake func()) *stream {
	s := &stream{cache: newCache(cacheBytes), startedAt: time.Now(), ended: make(chan struct{})}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.caches.Store(s.cache, true)
	go func() {
		defer close(s.ended)
		defer l.caches.Delete(s.cache)
		conn, server, problems := l.reader.open(ctx)
		if s.err = errors.Join(problems...); s.err != nil {
			return
		}
		s.conn, s.decoder = conn, newDecoder(server.TableOID, s.cache, wake)
		defer s.close(ctx)
		if s.err = s.begin(ctx, server); s.err == nil {
			s.ready.Store(true)
			s.err = s.follow(ctx)
		}
	}()
	return s
}

func quoteName(name string) string { return pgx.Identifier{name}.Sanitize() }

// begin creates the slot, and starts replication from it.
func (s *stream) begin(ctx context.Context, server postgres.ReplicationSetup) error {
	// Three settings make the server drop the slot of a relay that dies or freezes: client_connection_check_interval
	// while the slot is being created, idle_session_timeout just after that, and wal_sender_timeout while it is read.
	// Some operating systems do not support the first setting, so its error is ignored.
	_ = s.conn.Exec(ctx, "SET client_connection_check_interval = '1s'").Close()
	err := s.conn.Exec(ctx, `SELECT set_config(name, '15s', false) FROM pg_settings
		WHERE name IN ('idle_session_timeout', 'wal_sender_timeout') AND setting::bigint NOT BETWEEN 1 AND 15000`).Close()
	if err != nil {
		return err
	}
	// A former relay's slot has the same name, and its connection may not have ended yet.
	err = s.conn.Exec(ctx,
		"SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = '"+server.Slot+"'").Close()
	if err != nil {
		return fmt.Errorf("end a former relay's slot, which needs the same role or pg_signal_backend: %w", err)
	}
	// This waits for every transaction that is open on the server and has written.
	_, err = pglogrepl.CreateReplicationSlot(ctx, s.conn, server.Slot, "pgoutput", pglogrepl.CreateReplicationSlotOptions{
		Temporary: true, SnapshotAction: "NOEXPORT_SNAPSHOT", Mode: pglogrepl.LogicalReplication,
	})
	if err != nil {
		return fmt.Errorf("create the slot: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	publication := strings.ReplaceAll(quoteName(server.Publication), "'", "''")
	return pglogrepl.StartReplication(ctx, s.conn, server.Slot, 0, pglogrepl.StartReplicationOptions{
		Mode:       pglogrepl.LogicalReplication,
		PluginArgs: []string{"proto_version '1'", "binary 'true'", "publication_names '" + publication + "'"},
	})
}

func (s *stream) follow(ctx context.Context) error {
	// pglogrepl's writes ignore their context, so a deadline is what ends one that is stuck.
	defer context.AfterFunc(ctx, func() { _ = s.conn.Conn().SetWriteDeadline(time.Now()) })()
	for heardAt := time.Now(); time.Since(heardAt) < maxSilence; {
		heard, err := s.receive(ctx)
		if err == nil {
			err = s.reportPosition(ctx, true)
		}
		if err != nil {
			return fmt.Errorf("read the log: %w", err)
		}
		if heard {
			heardAt = time.Now()
		}
	}
	return fmt.Errorf("the replication connection has been silent for %v", maxSilence)
}

// receive handles the server's messages for statusInterval, after which the next report of the position is due. heard
// says whether any message came.
func (s *stream) receive(ctx context.Context) (heard bool, _ error) {
	interval, cancel := context.WithTimeout(ctx, statusInterval)
	defer cancel()
	for ; ; heard = true {
		msg, err := s.conn.ReceiveMessage(interval)
		if pgconn.Timeout(err) && !s.conn.IsClosed() {
			return heard, ctx.Err()
		}
		switch msg := msg.(type) {
		case *pgproto3.CopyData:
			err = s.handle(ctx, msg.Data)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(msg)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server ended the stream")
		}
		if err != nil {
			return heard, err
		}
	}
}

func (s *stream) handle(ctx context.Context, data []byte) error {
	if len(data) > 0 && data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		// Taking the position from keepalives lets the slot release WAL even while only other tables are written to.
		s.position = max(s.position, keepalive.ServerWALEnd)
		if err != nil || !keepalive.ReplyRequested {
			return err
		}
		return s.reportPosition(ctx, false)
	}
	record, err := pglogrepl.ParseXLogData(data[min(1, len(data)):])
	if err != nil {
		return err
	}
	s.position = max(s.position, record.WALStart)
	return s.decoder.decode(record.WALData)
}

// reportPosition lets the server discard the WAL that has been received, whether or not its events are
// published. That is safe, since they stay in the table, and the slot is never read a second time.
func (s *stream) reportPosition(ctx context.Context, wantsReply bool) error {
	return pglogrepl.SendStandbyStatusUpdate(ctx, s.conn,
		pglogrepl.StandbyStatusUpdate{WALWritePosition: s.position, ReplyRequested: wantsReply})
}

// close closes the connection, which drops the temporary slot. If the slot is still being created, pgx has to cancel
// that command first, so close also waits for pgx's clean-up.
func (s *stream) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_ = s.conn.Close(ctx) // The connection may have been cut already.
	select {
	case <-s.conn.CleanupDone():
	case <-ctx.Done():
	}
}
