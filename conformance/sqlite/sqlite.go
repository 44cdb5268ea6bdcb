// Package sqlite lets the conformance suite run on SQLite, and so with no database server. It is apart so that only those
// who do that link GORM's dialect for it, which brings mattn's driver.
//
//	conformance.Run(t, conformance.Config{Database: sqlite.Database("sqlite3", t.TempDir()), Broker: broker})
package sqlite

import (
	"database/sql"

	"gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/internal/sqlite/sqlitesandbox"
)

// Database returns scratch files in a folder, opened by a database/sql driver: "sqlite3" for mattn's, or "sqlite" for a
// pure-Go one that the test imports. It brings its own way of killing the database.
func Database(driverName, folder string) *conformance.Database {
	sandboxes := &sqlitesandbox.Provider{DriverName: driverName, Folder: folder}
	return &conformance.Database{
		Sandboxes: sandboxes, Kill: sandboxes.Crash,
		Dialector: func(db *sql.DB) gorm.Dialector { return sqlite.New(sqlite.Config{Conn: db}) },
	}
}
