// Package mysql lets the conformance suite run on MySQL or MariaDB. It is apart so that only those who do that link their client.
//
//	database, err := mysql.Database("mysql://app:secret@localhost/scratch")
//	conformance.Run(t, conformance.Config{Database: database, Broker: broker})
package mysql

import (
	"database/sql"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/outbox/outbox/conformance"
	"github.com/outbox/outbox/internal/mysql/mysqlpool"
	"github.com/outbox/outbox/internal/mysql/mysqlsandbox"
)

// Database returns the database that a URL or the Go client's DSN names. Its account must be able to create, lock and
// drop tables there. It does not connect.
func Database(url string) (*conformance.Database, error) {
	config, err := mysqlpool.Parse(url)
	if err != nil {
		return nil, err
	}
	return &conformance.Database{
		Sandboxes: mysqlsandbox.Provider{Config: config},
		Dialector: func(db *sql.DB) gorm.Dialector { return mysql.New(mysql.Config{Conn: db}) },
	}, nil
}
