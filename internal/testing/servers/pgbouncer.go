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
	program, err := locate("pgbouncer/usr/sbin/pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	if err != nil {
		return nil, err
	}
	p, err := newProcess("pgbouncer", unprivileged())
	if err != nil {
		return nil, err
	}
	if library, err := locate("pgbouncer/usr/lib/*/libevent*"); err == nil {
		p.env = []string{"LD_LIBRARY_PATH=" + filepath.Dir(library)}
	}
	server := &PgBouncer{Process: p}
	p.args = []string{program, p.path("pgbouncer.ini")}
	p.ready = func(ctx context.Context) error { return pingPostgres(ctx, server.URL("postgres")) }
	return server, p.launch(ctx, func() error {
		if err := reservePorts(ctx, &server.port); err != nil {
			return err
		}
		// Round robin makes sure that a client meets a different backend each time.
		return errors.Join(p.write("users.txt", fmt.Sprintf("\"postgres\" %q\n", Password)), p.write("pgbouncer.ini", fmt.Sprintf(`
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
`, loopback, behind.port, server.port, p.path("users.txt"))))
	})
}

// URL is the superuser's connection string for a database, through the pooler.
func (s *PgBouncer) URL(database string) string { return postgresURL(address(s.port), database) }
