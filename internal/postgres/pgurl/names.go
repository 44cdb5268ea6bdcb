package pgurl

import (
	"regexp"
	"slices"
	"strings"
)

var separators = strings.NewReplacer(" ", "", "_", "", "-", "")

// fold turns "SSL Mode", "sslMode" and "ssl_mode" alike into "sslmode".
// The tables in this file are looked up by folded names.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }

// bySpelling takes lines of a name followed by its synonyms, and maps each of them, folded, to the name.
func bySpelling(lines ...string) map[string]string {
	names := map[string]string{}
	for _, line := range lines {
		spellings := strings.Fields(line)
		for _, spelling := range spellings {
			names[fold(spelling)] = spellings[0]
		}
	}
	return names
}

// understood are the parameters that take effect, under pgx's name for each, and with the other tools' names after it.
var understood = bySpelling(
	"host server", "port", "database dbname db", "user username userid uid",
	"password pwd psw", "passfile", "service", "servicefile",
	"sslmode", "sslrootcert rootcertificate", "sslcert sslcertificate clientcertificate", "sslkey clientcertificatekey",
	"sslpassword", "sslcertmode", "sslsni", "sslnegotiation", "channel_binding", "require_auth",
	"krbspn", "krbsrvname kerberosservicename kerberosservername", "min_protocol_version", "max_protocol_version",
	"connect_timeout timeout logintimeout", "target_session_attrs targetsessionattributes targetservertype",
	"statement_cache_capacity", "description_cache_capacity", "default_query_exec_mode",
	"pool_max_conns", "pool_min_conns", "pool_min_idle_conns", "pool_max_conn_lifetime", "pool_max_conn_lifetime_jitter",
	"pool_max_conn_idle_time", "pool_health_check_period", "pool_ping_timeout",
	// pgx passes these on to the server when it connects.
	"application_name", "search_path currentschema", "client_encoding", "options", "replication",
	"role", "timezone", "datestyle", "intervalstyle", "jit", "geqo", "seed", "xmlbinary", "xmloption",
	// pgx knows none of these, so readSettings translates or removes them.
	"schema", "ssl", "sslaccept", "hostaddr", "fallback_application_name",
)

// serverSetting matches a name that may be a setting of the server. Each such setting that [understood] does not list
// has an underscore or a dot in its name.
var serverSetting = regexp.MustCompile(`^[a-zA-Z_]\w*(?:_\w+|(?:\.[a-zA-Z_][\w$]*)+)$`)

// ignored are the parameters that tune another client's pool, caches, time-outs, logging or types. None decides which
// data is reached or how safely. Even those for keep-alives and poolers are not needed: Go turns TCP keep-alives on by
// itself, and the outbox's store works behind a pooler without being told of it.
var ignored = bySpelling(
	// libpq
	"keepalives keepalives_idle keepalives_interval keepalives_count sslcompression load_balance_hosts gsslib gssdelegation",
	// Prisma's parameters, and those that hosting services add to URLs for Prisma
	"pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size",
	"max_connection_lifetime max_idle_connection_lifetime supa uselibpqcompat",
	// SQLAlchemy
	"prepared_statement_cache_size async_fallback prepare_threshold",
	// JDBC
	"tcpKeepAlive tcpNoDelay preparedStatementCacheQueries preparedStatementCacheSizeMiB defaultRowFetchSize",
	"reWriteBatchedInserts preferQueryMode autosave stringtype binaryTransfer assumeMinServerVersion",
	"hostRecheckSeconds cancelSignalTimeout",
	"loggerLevel loggerFile logUnclosedConnections logServerErrorDetail sendBufferSize receiveBufferSize",
	// Npgsql. TrustServerCertificate is safe to ignore, because SSL Mode decides whether certificates are checked.
	"Pooling MinPoolSize MinimumPoolSize MaxPoolSize MaximumPoolSize ConnectionIdleLifetime ConnectionPruningInterval",
	"ConnectionLifetime CommandTimeout InternalCommandTimeout CancellationTimeout Keepalive",
	"TcpKeepaliveTime TcpKeepaliveInterval",
	"MaxAutoPrepare AutoPrepareMinUsages ReadBufferSize WriteBufferSize SocketReceiveBufferSize SocketSendBufferSize",
	"NoResetOnClose Multiplexing Enlist PersistSecurityInfo IncludeErrorDetail LogParameters Encoding TrustServerCertificate",
	"ServerCompatibilityMode LoadTableComposites ArrayNullabilityMode EFTemplateDatabase EFAdminDatabase",
)

// restriction applies to a parameter that asks for something that pgx cannot do. Unless the parameter has one of the
// harmless values, it is refused with an error that ends in cure, the advice on what to do instead.
type restriction struct {
	cure     string
	harmless []string
}

const (
	useSSLMode   = "say what to check with sslmode (require, verify-ca or verify-full) and sslrootcert"
	noRevocation = "remove it if you can do without a check for revoked certificates"
)

var off = []string{"false", "no", "0"}

// unsupported are the parameters that pgx cannot honour. They are refused and not ignored, because the user may be
// relying on what they ask for.
var unsupported = map[string]restriction{
	"gssencmode":                 {"encrypt with sslmode instead", []string{"disable", "prefer", "allow"}},
	"gssencryptionmode":          {"encrypt with SSL Mode instead", []string{"disable", "prefer"}},
	"integratedsecurity":         {"log in with a password or a client certificate", off},
	"readonly":                   {"remove it, since the outbox writes", off},
	"requiressl":                 {useSSLMode, off},
	"sslfactory":                 {useSSLMode, nil},
	"sslhostnameverifier":        {useSSLMode, nil},
	"sslidentity":                {"convert the PKCS#12 file to PEM, and give sslcert and sslkey", nil},
	"sslcrl":                     {noRevocation, nil},
	"sslcrldir":                  {noRevocation, nil},
	"checkcertificaterevocation": {noRevocation, off},
	"sslminprotocolversion":      {"demand TLS 1.3 on the server", []string{"tlsv1", "tlsv1.1", "tlsv1.2"}},
	"sslmaxprotocolversion":      {"limit the version on the server", []string{"tlsv1.3"}},
	"requirepeer":                {"remove it, and protect the socket's directory", nil},
	"socketfactory":              {"give the address or socket directory of a proxy as the host", nil},
}

func (r restriction) allows(value string) bool {
	return value == "" || slices.Contains(r.harmless, fold(value))
}

func isKnown(name string) bool {
	_, isRestricted := unsupported[fold(name)]
	return isRestricted || understood[fold(name)] != "" || ignored[fold(name)] != ""
}

// spellingsOfValues has, for the parameters whose values the tools spell differently, libpq's values and their synonyms.
var spellingsOfValues = map[string]map[string]string{
	"sslmode": bySpelling("disable", "allow", "prefer", "require no-verify", "verify-ca", "verify-full"),
	"ssl": bySpelling("true 1 yes on", "disable false 0 no off", "allow",
		"prefer", "require no-verify", "verify-ca", "verify-full"),
	"sslaccept":       bySpelling("strict", "accept_invalid_certs"),
	"sslnegotiation":  bySpelling("postgres", "direct"),
	"channel_binding": bySpelling("disable", "prefer", "require"),
	"target_session_attrs": bySpelling("any", "read-write", "read-only", "primary master prefer-primary",
		"standby secondary slave", "prefer-standby prefer-secondary prefer-slave"),
}
