// Package sqlitesandbox implements the interfaces of package sandbox for SQLite, and those interfaces document its methods.
// A sandbox is a file in a folder of its own, so that it shares no write lock.
//
// SQLite has no server to cut off or to kill, so connection.go stands in for the network, and [Provider.Crash] for a crash.
package sqlitesandbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/sqlstore/sqlsandbox"
	"github.com/outbox/outbox/store/sqlite"
)

// Provider makes sandboxes in one folder.
type Provider struct {
	// DriverName is that of a registered database/sql driver.
	DriverName string
	Folder     string
	// sandboxes maps the name of each sandbox that exists to its *Sandbox.
	sandboxes sync.Map
}

// Describe implements [sandbox.Provider].
func (p *Provider) Describe(ctx context.Context) (string, error) {
	db, err := sql.Open(p.DriverName, ":memory:")
	if err != nil {
		return "", err
	}
	defer db.Close()
	var version string
	err = db.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(&version)
	return "SQLite " + version + ", journal_mode WAL, synchronous FULL", err
}

// NewSandbox implements [sandbox.Provider].
func (p *Provider) NewSandbox(name string) (sandbox.Sandbox, error) {
	unopened, err := sql.Open(p.DriverName, "")
	if err != nil {
		return nil, err
	}
	defer unopened.Close()
	s := &Sandbox{provider: p, name: name, folder: filepath.Join(p.Folder, name)}
	s.Sandbox, err = sqlsandbox.New(sqlsandbox.Database{
		Open: func(dial sandbox.Dial) (*sql.DB, error) {
			return sql.OpenDB(connector{s, unopened.Driver(), dial}), nil
		},
		NewStore: sqlite.New, Now: "strftime('%Y-%m-%d %H:%M:%f', 'now')", GeneratedKey: "INTEGER PRIMARY KEY AUTOINCREMENT",
	}, name)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Sandbox is an outbox in a file of its own.
type Sandbox struct {
	*sqlsandbox.Sandbox
	provider     *Provider
	name, folder string
	// echo is the other end of each connection's stand-in for a network.
	echo net.Listener

	// life is held for reading by each call that can change the file, and for writing by a crash. It guards the next two fields.
	life sync.RWMutex
	// crashes counts those so far. Each leaves a new file, and ends the connections to the one before.
	crashes int
	isDown  bool

	watchedCrashes atomic.Int64
	// refusedAcknowledgements is nil unless acknowledgements are being blocked.
	refusedAcknowledgements atomic.Pointer[atomic.Int64]
}

// path returns the name of the file that is in use after some number of crashes.
func (s *Sandbox) path(crashes int) string {
	return filepath.Join(s.folder, fmt.Sprint(crashes, ".db"))
}

// Create implements [sandbox.Sandbox].
func (s *Sandbox) Create(ctx context.Context, keys int) (err error) {
	if err := os.Mkdir(s.folder, 0o700); err != nil {
		return err
	}
	if s.echo, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	go func() {
		for {
			conn, err := s.echo.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // It ends when the connection does.
			}()
		}
	}()
	s.provider.sandboxes.Store(s.name, s)
	return s.Sandbox.Create(ctx, keys)
}

// Drop implements [sandbox.Sandbox].
func (s *Sandbox) Drop(context.Context) (err error) {
	s.provider.sandboxes.Delete(s.name)
	s.Own.Close()
	if s.echo != nil {
		err = s.echo.Close()
	}
	return errors.Join(err, os.RemoveAll(s.folder))
}

// Crash is a target.Kill for the sandbox whose name starts a topic's. It leaves the files as they would be if every process
// died now: it copies them while transactions are open, and later connections have to recover the copy from its log.
func (p *Provider) Crash(_ context.Context, topic string) (restart func(context.Context) error, _ error) {
	for name, found := range p.sandboxes.Range {
		if strings.HasPrefix(topic, name.(string)) {
			return found.(*Sandbox).crash()
		}
	}
	return nil, fmt.Errorf("no sandbox has the topic %q", topic)
}

func (s *Sandbox) crash() (restart func(context.Context) error, _ error) {
	s.life.Lock()
	defer s.life.Unlock()
	for _, suffix := range []string{"", "-wal"} {
		content, err := os.ReadFile(s.path(s.crashes) + suffix) //nolint:gosec // The path is the sandbox's own.
		if err == nil {
			err = os.WriteFile(s.path(s.crashes+1)+suffix, content, 0o600) //nolint:gosec // So is this one.
		}
		if err != nil {
			return nil, err
		}
	}
	s.crashes, s.isDown = s.crashes+1, true
	return func(context.Context) error {
		s.life.Lock()
		defer s.life.Unlock()
		s.isDown = false
		return nil
	}, nil
}

func (s *Sandbox) state() (crashes int, isDown bool) {
	s.life.RLock()
	defer s.life.RUnlock()
	return s.crashes, s.isDown
}

// WatchForCrash implements [sandbox.Faults].
func (s *Sandbox) WatchForCrash(context.Context) error {
	crashes, _ := s.state()
	s.watchedCrashes.Store(int64(crashes))
	return nil
}

// HasCrashed implements [sandbox.Faults].
func (s *Sandbox) HasCrashed(ctx context.Context) (bool, error) {
	crashes, _ := s.state()
	return int64(crashes) > s.watchedCrashes.Load(), s.Ping(ctx)
}

// PrimaryID implements [sandbox.Faults].
func (s *Sandbox) PrimaryID(context.Context) (string, error) { return s.name, nil }

// WithAcknowledgementsBlocked implements [sandbox.Faults]. Acknowledgements fail instead of waiting, since one
// that waited would keep the write lock from the writers.
func (s *Sandbox) WithAcknowledgementsBlocked(_ context.Context, during func() error) error {
	s.refusedAcknowledgements.Store(new(atomic.Int64))
	defer s.refusedAcknowledgements.Store(nil)
	return during()
}

// CountBlockedAcknowledgements implements [sandbox.Faults].
func (s *Sandbox) CountBlockedAcknowledgements(context.Context) (int, error) {
	if refused := s.refusedAcknowledgements.Load(); refused != nil {
		return int(refused.Load()), nil
	}
	return 0, nil
}

// AbortBlockedAcknowledgements implements [sandbox.Faults]. None is ever left waiting.
func (*Sandbox) AbortBlockedAcknowledgements(context.Context) (int, error) { return 0, nil }
