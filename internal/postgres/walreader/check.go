package walreader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/postgres"
	"github.com/outbox/outbox/internal/support/examine"
)

const (
	check        = examine.Check("wal")
	setUpTimeout = 15 * time.Second
)

// obstacle is an error that keeps the write-ahead log from being read. Its cure tells the operator what to do about it.
type obstacle struct{ cause, cure string }

func (o obstacle) Error() string { return o.cause + "; " + o.cure }

var (
	errAnyStandbyCounts = obstacle{
		"synchronous_standby_names has *, so PostgreSQL could take the relay for a standby and commit without a real one",
		"list the standbys by name",
	}
	errNoPublication = obstacle{
		"no publication has the table's inserts",
		"run `outbox migrate` as the table's owner, with CREATE on the database",
	}
)

// Check returns an error that lists whatever keeps the log from being read, each with its cure.
func (r *Reader) Check(ctx context.Context) error {
	conn, _, problems := r.open(ctx)
	if len(problems) > 0 {
		return fmt.Errorf("outbox: cannot read the WAL: %w", errors.Join(problems...))
	}
	return conn.Close(ctx)
}

// Diagnose is [Reader.Check] with a finding for each problem.
func (r *Reader) Diagnose(ctx context.Context) (findings []finding.Finding) {
	conn, server, problems := r.open(ctx)
	if len(problems) == 0 {
		defer conn.Close(ctx)
	}
	for _, problem := range problems {
		known, _ := errors.AsType[obstacle](problem)
		cure := cmp.Or(known.cure, "mend this and run the doctor again")
		findings = append(findings, check.Fail(cure, "%s", cmp.Or(known.cause, problem.Error())))
	}
	return check.OrOK(findings, "logical replication works, with the publication %q", server.Publication)
}

// open returns a replication connection. If it cannot, it returns all the problems instead of the
// first, since most cures need a restart of the server, and one restart should do.
func (r *Reader) open(ctx context.Context) (*pgconn.PgConn, postgres.ReplicationSetup, []error) {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	server, err := r.db.ReplicationSetup(ctx)
	if err != nil {
		return nil, server, []error{err}
	}
	problems := obstaclesOf(server)
	config := cmp.Or(r.conn, server.Conn).Copy()
	config.RuntimeParams["replication"], config.RuntimeParams["application_name"] = "database", "outbox_wal"
	// The stream's wait for a message times out every second. This handler ends only the wait, whereas one that the
	// user has set could send the server a cancel request, which would end the replication.
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, server, append(problems, explainRefusal(err, config.User))
	}
	// An old pooler may accept the replication connection, and pass it on as an ordinary one. IDENTIFY_SYSTEM then fails.
	if system, err := pglogrepl.IdentifySystem(ctx, conn); err != nil {
		problems = append(problems, explainRefusal(err, config.User))
	} else if system.DBName != server.Database {
		problems = append(problems, obstacle{
			fmt.Sprintf("the URL for replication names the database %q", system.DBName),
			fmt.Sprintf("name %q, which has the outbox", server.Database),
		})
	}
	if len(problems) > 0 {
		_ = conn.Close(ctx) // A failure to close would add nothing to the problems.
		return nil, server, problems
	}
	return conn, server, nil
}

func obstaclesOf(server postgres.ReplicationSetup) (problems []error) {
	if server.WALLevel != "logical" {
		problems = append(problems, obstacle{
			"wal_level is " + server.WALLevel,
			"run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL",
		})
	}
	if server.Publication == "" {
		problems = append(problems, errNoPublication)
	}
	if server.FreeSlots < 1 {
		problems = append(problems, obstacle{
			"no replication slot is free",
			"drop one that `outbox doctor` finds abandoned, or raise max_replication_slots and restart PostgreSQL",
		})
	}
	if server.AnyStandbyCounts {
		problems = append(problems, errAnyStandbyCounts)
	}
	return problems
}

func explainRefusal(err error, role string) error {
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	if !answered {
		return fmt.Errorf("connect for replication: %w", err)
	}
	cause := "the replication connection was refused: " + refusal.Message
	switch refusal.Code {
	case pgerrcode.InsufficientPrivilege:
		const cure = "run ALTER ROLE %s REPLICATION, or give --wal-url (wal.Config.URL) a role that has it"
		return obstacle{cause, fmt.Sprintf(cure, quoteName(role))}
	case pgerrcode.InvalidPassword, pgerrcode.InvalidAuthorizationSpecification:
		return obstacle{cause, "check the login, pg_hba.conf, and --wal-url (wal.Config.URL) if it is set"}
	case pgerrcode.CannotConnectNow:
		return obstacle{cause, "wait for the server"}
	case pgerrcode.TooManyConnections:
		return obstacle{cause, "raise max_wal_senders and restart PostgreSQL"}
	}
	return obstacle{cause, "check --wal-url (wal.Config.URL), which must reach PostgreSQL with no pooler in between"}
}
