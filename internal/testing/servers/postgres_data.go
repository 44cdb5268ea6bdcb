package servers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// QuickPostgres makes each PostgreSQL that starts afterwards much cheaper, and less like one in production. The server runs
// with fsync off, which loses nothing when only the process is killed. Its data directory is a copy of a cached one, so all
// such servers have the same system identifier. Set it before any server starts.
var QuickPostgres bool

// createData fills the server's data directory.
func (s *Postgres) createData(ctx context.Context) error {
	if !QuickPostgres {
		return s.initdb(ctx)
	}
	template, err := s.templateDir()
	if err != nil {
		return err
	}
	if _, err := os.Stat(template); err == nil {
		return s.Run(ctx, "cp", "-Rp", template, s.DataDir())
	}
	if err := s.initdb(ctx); err != nil {
		return err
	}
	return s.saveTemplate(ctx, template)
}

func (s *Postgres) initdb(ctx context.Context) error {
	if err := s.Write("password", Password); err != nil {
		return err
	}
	return s.Run(ctx, filepath.Join(s.bin, "initdb"), "-D", s.DataDir(), "-U", "postgres", "--pwfile", s.Path("password"),
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
}

// templateDir is where the cache keeps a fresh data directory for this build of PostgreSQL.
func (s *Postgres) templateDir() (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	program, err := os.Stat(filepath.Join(s.bin, "postgres"))
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Append(nil, s.bin, program.ModTime().Unix(), Password))
	return filepath.Join(cache, fmt.Sprintf("postgres-template-%x", key[:8]), "data"), nil
}

// saveTemplate copies the fresh data directory into the cache. The copy appears whole or not at all, since several test
// binaries may get here at once.
func (s *Postgres) saveTemplate(ctx context.Context, template string) error {
	home := filepath.Dir(template)
	if err := os.MkdirAll(home, 0o755); err != nil { //nolint:gosec // The server's account must reach the copy.
		return err
	}
	scratch, err := os.MkdirTemp(home, "saving-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if err := s.own(scratch); err != nil {
		return err
	}
	copied := filepath.Join(scratch, "data")
	if err := s.Run(ctx, "cp", "-Rp", s.DataDir(), copied); err != nil {
		return err
	}
	if err := os.Rename(copied, template); !os.IsExist(err) {
		return err
	}
	return nil // Another test binary has saved a template first, which serves as well.
}
