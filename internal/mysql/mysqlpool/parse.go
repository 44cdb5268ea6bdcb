package mysqlpool

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/outbox/outbox/internal/support/urls"
)

var (
	// scheme matches the start of a URL, also as JDBC (jdbc:mysql), Rails (mysql2) and SQLAlchemy (mysql+pymysql) write it.
	scheme = regexp.MustCompile(`(?i)^(?:jdbc:)?(?:mysql2?|mariadb)(?:\+\w+)?:(?://|$)`)
	// dsnAddress matches what only the Go client's own form has: user:password@tcp(host)/database, or user@/database.
	dsnAddress = regexp.MustCompile(`(?:^|@)(?:tcp[46]?|unix)\([^()]*\)|^[^=\s]*[^=\s/]@(?:tcp)?/[^@]*$`)
)

// Recognises reports whether a connection string is meant for MySQL or MariaDB.
func Recognises(raw string) bool {
	raw = urls.Clean(raw)
	return scheme.MatchString(raw) || urls.Scheme(raw) == "" && !strings.HasPrefix(raw, "jdbc:") && dsnAddress.MatchString(raw)
}

// Parse reads a URL or the Go client's own DSN, without connecting. Its errors quote no password.
func Parse(raw string) (config *mysql.Config, err error) {
	raw = urls.Clean(raw)
	rest := scheme.ReplaceAllString(raw, "")
	// golang-migrate puts mysql:// before a DSN.
	if rest == raw || strings.Contains(rest, "@tcp(") || strings.Contains(rest, "@unix(") {
		config, err = parseDSN(rest)
	} else {
		config, err = parseURL("mysql://" + rest)
	}
	switch {
	case err != nil:
		return nil, err
	case config.DBName == "":
		return nil, errors.New("the URL names no database; write mysql://user:password@host/database")
	case urls.HoldsSecret(config.User) || urls.HoldsSecret(config.DBName) || urls.HoldsSecret(config.Addr):
		return nil, errors.New("the URL has a password inside another part; write mysql://user:password@host/database")
	}
	config.Timeout = cmp.Or(config.Timeout, 5*time.Second)
	config.Logger = &mysql.NopLogger{} // It would print to standard error what the callers log anyway.
	return config, nil
}

func parseDSN(dsn string) (*mysql.Config, error) {
	config, err := mysql.ParseDSN(dsn)
	// The client's errors can quote a part of the password, and so can a network or a database that it has found in one.
	networks := []string{"tcp", "tcp4", "tcp6", "unix"}
	if err != nil || !slices.Contains(networks, config.Net) || strings.Contains(config.DBName, "@") {
		return nil, errors.New("the DSN is malformed, or has a bad parameter; " +
			"write user:password@tcp(host:3306)/database?tls=true, " +
			"or for a certificate authority of your own a URL: mysql://user:password@host/database?ssl-ca=FILE")
	}
	return config, nil
}

// parameters maps the URL parameters that have an effect to one name each. They are compared without case, - and _.
var parameters = map[string]string{
	"sslmode": "ssl-mode", "sslca": "ssl-ca", "sslcert": "ssl-cert", "sslkey": "ssl-key",
	"tls": "tls", "usessl": "tls", "sslaccept": "tls", "user": "user", "password": "password",
}

// ignoredParameters tune other clients, and have no bearing on ours.
var ignoredParameters = []string{
	"parsetime", "loc", "charset", "collation", "encoding", "multistatements", "interpolateparams", "clientfoundrows",
	"connectionlimit", "pooltimeout", "connecttimeout", "sockettimeout", "timeout", "pool", "reconnect", "autoreconnect",
	"servertimezone", "timezone", "useunicode", "characterencoding", "allowpublickeyretrieval",
}

func parseURL(raw string) (*mysql.Config, error) {
	u, err := urls.Parse(raw, "mysql")
	if err != nil {
		return nil, err
	}
	if len(u.Hosts) > 1 {
		return nil, errors.New("the URL has several hosts; give the one address that leads to MySQL's primary")
	}
	given, err := readParameters(u)
	if err != nil {
		return nil, err
	}
	config := mysql.NewConfig()
	password, _ := u.User.Password()
	config.User, config.Passwd = cmp.Or(u.User.Username(), given["user"]), cmp.Or(password, given["password"])
	config.Net, config.Addr, config.DBName = "tcp", u.Addresses(3306)[0], strings.Trim(u.Path, "/")
	if config.User == "" {
		return nil, errors.New("the URL names no user; write mysql://user:password@host/database")
	}
	return config, configureTLS(config, u.Hostname(), given)
}

func readParameters(u *urls.URL) (map[string]string, error) {
	given, followsSecret := map[string]string{}, false
	for i, pair := range strings.FieldsFunc(u.RawQuery, func(r rune) bool { return r == '&' }) {
		name, _, _ := strings.Cut(pair, "=")
		folded := strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(name))
		_, isRepeat := given[parameters[folded]]
		switch {
		case slices.Contains(ignoredParameters, folded):
		case parameters[folded] == "":
			return nil, fmt.Errorf("the URL %s is unknown; the known ones are ssl-mode, ssl-ca, ssl-cert and ssl-key",
				urls.Describe(name, i+1, followsSecret))
		case isRepeat:
			return nil, fmt.Errorf("the URL gives %s twice; leave one out", parameters[folded])
		default:
			given[parameters[folded]] = u.Params.Get(name)
		}
		followsSecret = followsSecret || urls.IsSecret(name)
	}
	return given, nil
}
