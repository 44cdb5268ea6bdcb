// Package sqlitepool opens an SQLite file for our own programs, which have only a URL to go by. The program
// must import a database/sql driver. One that uses the library brings its own pool instead.
package sqlitepool

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/outbox/outbox/internal/support/urls"
)

// PureGoDriver is the name under which the drivers that need no C compiler register themselves.
const PureGoDriver = "sqlite"

// scheme matches the start of a URL, also as JDBC (jdbc:sqlite), SQLAlchemy (sqlite+aiosqlite) and Prisma (file) write it.
var scheme = regexp.MustCompile(`(?i)^(?:(?:jdbc:)?sqlite3?(?:\+\w+)?:(?:file:)?|file:)(?://)?`)

// Recognises reports whether a connection string is meant for SQLite.
func Recognises(raw string) bool { return scheme.MatchString(urls.Clean(raw)) }

// Parse returns the absolute path of the file that a URL names. It drops the parameters, which are the settings of
// somebody else's connections.
func Parse(raw string) (string, error) {
	path, parameters, _ := strings.Cut(scheme.ReplaceAllString(urls.Clean(raw), ""), "?")
	path = strings.TrimSpace(path)
	if unescaped, err := url.PathUnescape(path); err == nil { // Otherwise the percent sign is part of the name.
		path = unescaped
	}
	switch {
	case path == "":
		return "", errors.New("the URL names no file; write sqlite:PATH")
	case strings.HasSuffix(path, ":memory:") || strings.Contains(parameters, "mode=memory"):
		return "", errors.New("a database in memory belongs to one process; name a file, as in sqlite:shop.db")
	case strings.HasPrefix(path, "~"):
		return "", errors.New("no shell has expanded the ~ in the URL; write $HOME instead")
	}
	return filepath.Abs(path)
}

// DSN returns what opens a file with the settings that an outbox needs. It has them both as mattn's driver and as the pure-Go
// drivers spell them, and each ignores the other's.
func DSN(path string, busyMilliseconds int) string {
	return fmt.Sprintf("file:%s?_txlock=immediate&_busy_timeout=%d&_synchronous=FULL"+
		"&_pragma=busy_timeout(%[2]d)&_pragma=synchronous(FULL)",
		(&url.URL{Path: path}).EscapedPath(), busyMilliseconds)
}

// Connect returns a pool on a file, once it has read that. The file must exist, unless the caller may create it.
// In an error, urlName stands for the URL, as in "--database-url".
func Connect(ctx context.Context, path string, mayCreate bool, urlName string) (*sql.DB, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !mayCreate {
		return nil, fmt.Errorf("there is no file %s; check the path in %s, or create it with `outbox migrate`", path, urlName)
	}
	const busyMilliseconds = 10_000
	db, err := sql.Open(PureGoDriver, DSN(path, busyMilliseconds))
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, "SELECT count(*) FROM sqlite_master"); err != nil {
		err = fmt.Errorf("cannot use %s; check the path in %s, and that its folder exists and is writable: %w", path,
			urlName, err)
		return nil, errors.Join(err, db.Close())
	}
	const enoughForRelayAndScrapes = 8
	db.SetMaxIdleConns(enoughForRelayAndScrapes)
	return db, nil
}
