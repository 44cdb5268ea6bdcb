// Package mysqlpool opens a MySQL or MariaDB pool for our own programs, which have only a connection
// string to go by. A program that uses the library brings its own pool instead.
package mysqlpool

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// Open returns a pool, without connecting. It has enough connections for a relay and its metrics.
func Open(config *mysql.Config) (*sql.DB, error) {
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	const enoughForRelayAndScrapes = 8
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(enoughForRelayAndScrapes)
	db.SetMaxIdleConns(enoughForRelayAndScrapes)
	return db, nil
}

// Connect opens a pool, and returns it once the server has answered a ping within the time-out. Otherwise the error
// says what to check. In that advice, urlName stands for the connection string, as in "--database-url".
func Connect(ctx context.Context, config *mysql.Config, timeout time.Duration, urlName string) (*sql.DB, error) {
	db, err := Open(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use the database; %s: %w", cure(err, urlName), err), db.Close())
	}
	return db, nil
}

// cure tells the user what to check after a connection has failed.
func cure(err error, urlName string) string {
	if strings.Contains(err.Error(), "x509: ") {
		return "give the server's authority as ssl-ca in " + urlName + ", or encrypt without checking, with ssl-mode=REQUIRED"
	}
	refusal, answered := errors.AsType[*mysql.MySQLError](err)
	if !answered {
		return "check the host, port and ssl-mode in " + urlName + ", and that MySQL is running"
	}
	const databaseDenied, loginDenied, noSuchDatabase, noSuchVariable, needsTLS = 1044, 1045, 1049, 1193, 3159
	switch refusal.Number {
	case loginDenied:
		return "check the user name and password in " + urlName + ", and whether the account needs TLS or a client certificate"
	case databaseDenied, noSuchDatabase:
		return "check the database's name in " + urlName + ", and the account's grants"
	case noSuchVariable:
		return "check the parameters in " + urlName
	case needsTLS:
		return "turn TLS on in " + urlName + ", with ssl-mode=REQUIRED in a URL or tls=true in a DSN"
	}
	return "the server refused the connection"
}
