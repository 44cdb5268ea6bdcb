package pgsandbox

import "context"

// WithAcknowledgementsBlocked implements [sandbox.Faults]. A relay acknowledges published events by moving their rows
// into the history table, so a lock on that table blocks it. Writers and scans for pending events go on, since they do
// not change that table.
func (s *Sandbox) WithAcknowledgementsBlocked(ctx context.Context, during func() error) error {
	return s.withOpenTransaction(ctx, "LOCK sandbox.outbox_history IN SHARE MODE", during)
}

// fromBlockedAcknowledgements selects the sessions that wait to write to the history table. The lock view
// covers the whole server, where a table in another database can have the same oid.
const fromBlockedAcknowledgements = `
	FROM pg_locks
	WHERE relation = 'sandbox.outbox_history'::regclass AND mode = 'RowExclusiveLock' AND NOT granted
	  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// CountBlockedAcknowledgements implements [sandbox.Faults].
func (s *Sandbox) CountBlockedAcknowledgements(ctx context.Context) (int, error) {
	return queryValue[int](ctx, s, "SELECT count(*)"+fromBlockedAcknowledgements)
}

// AbortBlockedAcknowledgements implements [sandbox.Faults].
func (s *Sandbox) AbortBlockedAcknowledgements(ctx context.Context) (int, error) {
	return queryValue[int](ctx, s, "SELECT count(pg_terminate_backend(pid))"+fromBlockedAcknowledgements)
}

// WatchForCrash implements [sandbox.Faults]. It puts a row into an unlogged table, which PostgreSQL
// empties when it recovers from a crash, and keeps across a clean restart.
func (s *Sandbox) WatchForCrash(ctx context.Context) error {
	return s.exec(ctx, "DROP TABLE IF EXISTS sandbox.canary; CREATE UNLOGGED TABLE sandbox.canary AS SELECT")
}

// HasCrashed implements [sandbox.Faults].
func (s *Sandbox) HasCrashed(ctx context.Context) (bool, error) {
	return queryValue[bool](ctx, s, "SELECT NOT EXISTS (SELECT FROM sandbox.canary)")
}

// PrimaryID implements [sandbox.Faults]. The id is the server's start time, which tells servers apart even behind one address.
func (s *Sandbox) PrimaryID(ctx context.Context) (string, error) {
	return queryValue[string](ctx, s, "SELECT extract(epoch FROM pg_postmaster_start_time())::text")
}

// Ping implements [sandbox.Faults], on the pool that no injected fault reaches.
func (s *Sandbox) Ping(ctx context.Context) error { return s.own.Pgx.Ping(ctx) }

// Reset implements [sandbox.Faults]. It drops the connections of the pool that no injected fault reaches.
func (s *Sandbox) Reset() { s.own.Reset() }
