package servers

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
)

// PgBouncer is a private pooler in transaction mode.
type PgBouncer struct {
	*Process
	port int
}

// StartPgBouncer starts a pooler in front of every database of a server.
func StartPgBouncer(ctx context.Context, behind *Postgres) (*PgBouncer, error) {
	program, err := Locate("pgbouncer/usr/sbin/pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	if err != nil {
		return nil, err
	}
	p, err := newProcess("pgbouncer", unprivileged())
	if err != nil {
		return nil, err
	}
	if library, err := Locate("pgbouncer/usr/lib/*/libevent*"); err == nil {
		p.Env = []string{"LD_LIBRARY_PATH=" + filepath.Dir(library)}
	}
	server := &PgBouncer{Process: p}
	p.Args = []string{program, p.Path("pgbouncer.ini")}
	p.Ready = func(ctx context.Context) error { return pingPostgres(ctx, server.URL("postgres")) }
	return server, p.Launch(ctx, func() error {
		if err := ReservePorts(ctx, &server.port); err != nil {
			return err
		}
		// Round robin makes sure that a client meets a different PostgreSQL connection from one transaction to the next.
		config := fmt.Sprintf(`
[databases]
* = host=%[1]s port=%[2]d
[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %[4]s
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
`, Loopback, behind.port, server.port, p.Path("users.txt"))
		users := fmt.Sprintf("\"postgres\" %q\n", Password)
		return errors.Join(p.Write("users.txt", users), p.Write("pgbouncer.ini", config))
	})
}

// URL is the superuser's connection string for a database, through the pooler.
func (s *PgBouncer) URL(database string) string { return postgresURL(Address(s.port), database) }
