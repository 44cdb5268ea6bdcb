package primary

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
)

// backendKey is the key under which a connection remembers its backend.
const backendKey = "outbox: backend"

// backend describes the server process at the other end of a connection.
type backend struct {
	address, startedAt    string
	isStandby, isReadOnly bool
	// isPooled is set behind a pooler such as PgBouncer, which shows itself by announcing a process id that is not the
	// backend's.
	isPooled bool
}

func identify(ctx context.Context, conn *pgconn.PgConn) (backend, error) {
	results, err := conn.Exec(ctx, `
		SELECT extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery(),
		       current_setting('transaction_read_only'), pg_backend_pid()`).ReadAll()
	if err != nil {
		return backend{}, err
	}
	row := results[0].Rows[0]
	return backend{
		address: conn.Conn().RemoteAddr().String(), startedAt: string(row[0]),
		isStandby: string(row[1]) == "t", isReadOnly: string(row[2]) == "on",
		isPooled: string(row[3]) != strconv.FormatUint(uint64(conn.PID()), 10),
	}, nil
}

// IsPooled reports whether a connection from [Pool.Use] leads through a pooler.
func IsPooled(conn *pgconn.PgConn) bool {
	found, _ := conn.CustomData()[backendKey].(backend)
	return found.isPooled
}

// ReadOnlyError means that a server takes no writes.
type ReadOnlyError struct {
	// Address is the server's address, or empty if that is not known.
	Address   string
	IsStandby bool
	// Refusal is the server's own error, if it gave one.
	Refusal error
}

// ReadOnlyCure is what to do about a [ReadOnlyError].
const ReadOnlyCure = "unless a failover is under way, connect to the primary, " +
	"or list every server in the URL and add target_session_attrs=read-write"

func (e ReadOnlyError) Error() string { return e.Cause() + "; " + ReadOnlyCure }

func (e ReadOnlyError) Unwrap() error { return e.Refusal }

// Cause returns the error's text without the advice in [ReadOnlyCure].
func (e ReadOnlyError) Cause() string {
	name := "PostgreSQL"
	if e.Address != "" {
		name += " at " + e.Address
	}
	if e.IsStandby {
		return name + " is a standby"
	}
	return name + " is read-only, as after a switchover or by default_transaction_read_only"
}

// explain turns a server's refusal to write into a [ReadOnlyError].
func (b backend) explain(err error) error {
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	if !answered || errors.As(err, new(ReadOnlyError)) {
		return err
	}
	// A standby answers FeatureNotSupported when asked for an unlogged table, and ObjectNotInPrerequisiteState when
	// asked for the WAL's position.
	if code := refusal.Code; code == pgerrcode.ReadOnlySQLTransaction ||
		b.isStandby && (code == pgerrcode.FeatureNotSupported || code == pgerrcode.ObjectNotInPrerequisiteState) {
		return ReadOnlyError{Address: b.address, IsStandby: b.isStandby, Refusal: err}
	}
	return err
}

// Explain turns a refusal to write into a [ReadOnlyError], and returns any other error unchanged. It is for a statement
// that may not have gone through [Pool.Use], which does the same for its own statements and adds the server's address.
func Explain(err error) error { return backend{}.explain(err) }

// RequireWritable returns a [ReadOnlyError] if a connection's server takes no writes.
func RequireWritable(ctx context.Context, conn *pgconn.PgConn) error {
	found, err := identify(ctx, conn)
	if err != nil {
		return fmt.Errorf("ask whether the server is the primary: %w", err)
	}
	if found.isReadOnly {
		return ReadOnlyError{Address: found.address, IsStandby: found.isStandby}
	}
	return nil
}
