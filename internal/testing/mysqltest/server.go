// Package mysqltest runs private MySQL and MariaDB servers, and gives each test a database on one.
package mysqltest

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/mysql/mysqlpool"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// The accounts that every server has.
const (
	// Admin may do anything.
	Admin = "admin"
	// Plain is what a hosting provider gives: all privileges on the tests' databases, and none on the server.
	// With MySQL's default settings it may not create triggers.
	Plain = "plain"
)

// Server is a private MySQL or MariaDB with the default durability settings.
type Server struct {
	*servers.Process
	port int
}

// Shared servers, each started when a test first needs it.
var (
	MySQL   = testenv.Share(StartMySQL)
	MariaDB = testenv.Share(StartMariaDB)
)

// StartMySQL starts the program in $OUTBOX_MYSQLD, or else the installed one. Settings are its options, such as "--skip-log-bin".
func StartMySQL(ctx context.Context, settings ...string) (*Server, error) {
	program, err := servers.Locate(cmp.Or(os.Getenv("OUTBOX_MYSQLD"), "mysql-server/bin/mysqld"), "mysql-server/usr/sbin/mysqld")
	if err != nil {
		return nil, err
	}
	return start(ctx, "mysql", program, append([]string{"--mysqlx=OFF"}, settings...), func(*servers.Process) []string {
		return []string{program, "--no-defaults", "--initialize-insecure", "--innodb-flush-method=nosync"}
	})
}

// StartMariaDB is [StartMySQL] for MariaDB.
func StartMariaDB(ctx context.Context, settings ...string) (*Server, error) {
	program, err := servers.Locate("mariadb/usr/sbin/mariadbd", "/usr/sbin/mariadbd", "mariadbd")
	if err != nil {
		return nil, err
	}
	usr := filepath.Dir(filepath.Dir(program))
	return start(ctx, "mariadb", program, append([]string{"--basedir=" + usr}, settings...), func(p *servers.Process) []string {
		libraries, _ := filepath.Glob(filepath.Join(usr, "lib", "*-linux-gnu")) // The pattern is valid.
		p.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":")}
		return []string{
			filepath.Join(usr, "bin", "mariadb-install-db"), "--no-defaults", "--basedir=" + usr, "--skip-name-resolve",
			"--skip-test-db",
		}
	})
}

// start runs a server. The function prepare returns the command that creates its data.
func start(
	ctx context.Context, name, program string, settings []string, prepare func(*servers.Process) []string,
) (*Server, error) {
	if err := testenv.RefuseIfShort(); err != nil {
		return nil, err
	}
	p, err := servers.NewProcess(name)
	if err != nil {
		return nil, err
	}
	server := &Server{Process: p}
	return server, p.Launch(ctx, func() error {
		common := []string{"--datadir=" + p.Path("data"), "--tmpdir=" + p.Dir}
		if os.Geteuid() == 0 {
			common = append(common, "--user=root")
		}
		err := errors.Join(servers.ReservePorts(ctx, &server.port), p.WriteCertificate(), p.Write("accounts.sql", accountsSQL))
		if err != nil {
			return err
		}
		p.Args = slices.Concat([]string{
			program, "--no-defaults", "--bind-address=" + servers.Loopback, "--port=" + strconv.Itoa(server.port),
			"--socket=" + p.Path("socket"), "--skip-name-resolve", "--max-connections=500",
			"--init-file=" + p.Path("accounts.sql"),
			"--ssl-cert=" + p.CertificateFile(), "--ssl-key=" + p.KeyFile(), "--ssl-ca=" + p.CertificateFile(),
		}, common, settings)
		p.Ready = func(ctx context.Context) error { return server.Exec(ctx, "DO 1") }
		return p.Run(ctx, append(prepare(p), common...)...)
	})
}

var accountsSQL = fmt.Sprintf("CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s', %s IDENTIFIED BY '%[2]s';\n"+
	"GRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;\n", Admin, servers.Password, Plain)

// URL is an account's URL for a database, without TLS.
func (s *Server) URL(account, database string) string {
	return fmt.Sprintf("mysql://%s:%s@%s/%s?ssl-mode=DISABLED", account, servers.Password, servers.Address(s.port), database)
}

// DSN is [Server.URL] in the Go client's own form, without parameters.
func (s *Server) DSN(account, database string) string {
	return fmt.Sprintf("%s:%s@tcp(%s)/%s", account, servers.Password, servers.Address(s.port), database)
}

// Exec runs statements as the administrator.
func (s *Server) Exec(ctx context.Context, statements ...string) error {
	config, err := mysqlpool.Parse(s.URL(Admin, "mysql"))
	if err != nil {
		return err
	}
	db, err := mysqlpool.Open(config)
	if err != nil {
		return err
	}
	defer db.Close()
	for i := 0; i < len(statements) && err == nil; i++ {
		_, err = db.ExecContext(ctx, statements[i])
	}
	return err
}

// NewDatabase creates a database with no tables, and returns its name.
func (s *Server) NewDatabase(tb testing.TB) string {
	tb.Helper()
	name := testenv.Name()
	require.NoError(tb, s.Exec(tb.Context(), "CREATE DATABASE "+name, "GRANT ALL ON "+name+".* TO "+Plain))
	return name
}

// Open returns a pool that lasts as long as the test.
func Open(tb testing.TB, dsn string) *sql.DB {
	tb.Helper()
	config, err := mysqlpool.Parse(dsn)
	require.NoError(tb, err)
	db, err := mysqlpool.Open(config)
	require.NoError(tb, err)
	db.SetMaxOpenConns(0)
	tb.Cleanup(func() { _ = db.Close() }) // Its server may have been killed.
	return db
}
