package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres is a private PostgreSQL server with the default durability settings, unless [QuickPostgres] is set.
type Postgres struct {
	*Process
	bin  string
	port int
}

// StartPostgres starts the PostgreSQL that [PostgresBin] finds. Settings are written as "name=value".
func StartPostgres(ctx context.Context, settings ...string) (*Postgres, error) {
	bin, err := PostgresBin()
	if err != nil {
		return nil, err
	}
	return StartPostgresFrom(ctx, bin, settings...)
}

// StartPostgresFrom is [StartPostgres] for the programs in the directory bin.
func StartPostgresFrom(ctx context.Context, bin string, settings ...string) (*Postgres, error) {
	server, err := newPostgres(ctx, bin, settings)
	if err != nil {
		return nil, err
	}
	return server, server.Launch(ctx, func() error { return server.createData(ctx) })
}

// newPostgres returns a server with a port and a directory, which has no data yet.
func newPostgres(ctx context.Context, bin string, settings []string) (*Postgres, error) {
	server := &Postgres{bin: bin}
	err := ReservePorts(ctx, &server.port)
	if err != nil {
		return nil, err
	}
	if server.Process, err = newProcess("postgres", unprivileged()); err != nil {
		return nil, err
	}
	// SIGKILL would orphan the backends. SIGQUIT ends them all and forces crash recovery.
	server.halt = syscall.SIGQUIT
	server.Ready = func(ctx context.Context) error { return pingPostgres(ctx, server.URL("postgres")) }
	program := filepath.Join(bin, "postgres")
	server.Args = []string{program, "-D", server.DataDir(), "-h", Loopback, "-p", strconv.Itoa(server.port), "-k", ""}
	defaults := []string{"max_connections=300", "max_prepared_transactions=8"}
	if QuickPostgres {
		defaults = append(defaults, "fsync=off", "full_page_writes=off", "wal_init_zero=off")
	}
	for _, setting := range append(defaults, settings...) {
		server.Args = append(server.Args, "-c", setting)
	}
	return server, nil
}

// Address is the host and port.
func (s *Postgres) Address() string { return Address(s.port) }

// URL is the superuser's connection string for a database.
func (s *Postgres) URL(database string) string { return postgresURL(s.Address(), database) }

// CreateDatabase creates an empty database. The options, if any, are those of CREATE DATABASE.
func (s *Postgres) CreateDatabase(ctx context.Context, name, options string) error {
	return s.withConnection(ctx, func(conn *pgx.Conn) error {
		// Copying the template database's files takes half the CPU of the default, which copies it
		// through the WAL. PostgreSQL 14 always copies files, and lacks the STRATEGY option.
		if QuickPostgres && !strings.HasPrefix(conn.PgConn().ParameterStatus("server_version"), "14.") {
			options += " STRATEGY FILE_COPY"
		}
		_, err := conn.Exec(ctx, "CREATE DATABASE "+name+" "+options)
		return err
	})
}

// DemandTLS restarts the server so that every database but "postgres" takes only TLS, with
// both the password and a client certificate.
func (s *Postgres) DemandTLS(ctx context.Context) error {
	s.Shutdown()
	s.Args = append(s.Args, "-c", "ssl=on", "-c", "hba_file="+s.Path("hba.conf"),
		"-c", "ssl_cert_file="+s.CertificateFile(), "-c", "ssl_ca_file="+s.CertificateFile(), "-c", "ssl_key_file="+s.KeyFile())
	const rules = "host postgres all all scram-sha-256\nhostssl all all all scram-sha-256 clientcert=verify-ca\n"
	if err := errors.Join(s.WriteCertificate(), s.Write("hba.conf", rules)); err != nil {
		return err
	}
	return s.Start(ctx)
}

// DataDir is the cluster's data directory.
func (s *Postgres) DataDir() string { return s.Path("data") }

// Shutdown stops the server cleanly.
func (s *Postgres) Shutdown() { s.end(syscall.SIGINT) }

func postgresURL(hosts, database string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", Password, hosts, database)
}

func pingPostgres(ctx context.Context, url string) error {
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

// PostgresBin returns the directory of PostgreSQL's programs: $OUTBOX_POSTGRES_BIN, or else that of the installed version.
func PostgresBin() (string, error) {
	if dir := os.Getenv("OUTBOX_POSTGRES_BIN"); dir != "" {
		return dir, nil
	}
	server, err := Locate("postgresql/bin/postgres", "postgres",
		"/usr/lib/postgresql/1[4-9]/bin/postgres", "/usr/pgsql-1[4-9]/bin/postgres")
	if err != nil {
		return "", err
	}
	server, err = filepath.EvalSymlinks(server)
	return filepath.Dir(server), err
}
