// Package pgurl reads a PostgreSQL connection string as people and other tools write it: a URL of libpq, Prisma,
// SQLAlchemy or JDBC, libpq's keyword=value pairs, or ADO.NET's Key=Value; pairs. It splits the string into
// parameters, translates them into pgx's, and gives pgx a string that cannot be misread. For example:
//
//	Server=db;Database=shop;User Id=app;SSL Mode=VerifyFull;Pooling=true
//	database='shop' host='db' sslmode='verify-full' user='app'
//
// Its errors name a parameter by its position where the name could be part of a password that was not quoted.
// The package is separate from package urls, the parser of brokers' URLs, so that the transports can import urls
// without linking pgx.
package pgurl

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Parse returns a pool's settings, without connecting. Neither its errors nor those of a connection
// made with the settings quote the password. Prisma's schema parameter is left to [Schema].
func Parse(raw string) (*pgxpool.Config, error) {
	read, err := readSettings(raw)
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(read.keywordString())
	if malformed, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		malformed.ConnString = "the URL" // pgx would quote the string, and does not recognise every password in it.
	}
	if err != nil && read.values["sslcert"] != "" && read.values["sslkey"] == "" {
		return nil, fmt.Errorf("%w; if sslcert is the server's authority, as it is to Prisma, call it sslrootcert", err)
	} else if err != nil {
		return nil, err
	}
	hideInRefusals(&config.ConnConfig.Config, read.afterPassword)
	return config, nil
}

// Schema returns Prisma's schema parameter, or "" if the string has none or [Parse] refuses it. The caller must name
// that schema in its SQL. It is not sent as the search_path, which PgBouncer would refuse or ignore.
func Schema(raw string) string {
	read, _ := readSettings(raw)
	return read.schema
}

// unqualifiedTable matches a name as written in SQL that has no dot outside double quotes.
var unqualifiedTable = regexp.MustCompile(`^(?:[^."]|"[^"]*")+$`)

// QualifyTable puts the string's [Schema], if it has one, before a table's name that has none. The name is as written in SQL.
func QualifyTable(raw, table string) string {
	if schema := Schema(raw); schema != "" && unqualifiedTable.MatchString(table) {
		return pgx.Identifier{schema}.Sanitize() + "." + table
	}
	return table
}

var keywordEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// keywordString writes the settings as libpq's name=value pairs, with every value in quotes.
func (s settings) keywordString() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		pairs = append(pairs, name+"='"+keywordEscapes.Replace(s.values[name])+"'")
	}
	return strings.Join(pairs, " ")
}

// hideInRefusals makes config replace the error message with which a server or pooler refuses a connection, if that
// message quotes one of the names. The names are of parameters that follow the password, and so may be pieces of a
// password that was not quoted.
func hideInRefusals(config *pgconn.Config, names []string) {
	if len(names) == 0 {
		return
	}
	defaultHandler := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, refusal *pgconn.PgError) bool {
		startingUp := conn.TxStatus() == 0 // The server has yet to say that it is ready for a query.
		if startingUp && slices.ContainsFunc(names, func(name string) bool { return strings.Contains(refusal.Message, name) }) {
			refusal.Message = "the parameter after the password is refused (not shown, as it may be the rest of the password)"
		}
		return defaultHandler(conn, refusal)
	}
}
