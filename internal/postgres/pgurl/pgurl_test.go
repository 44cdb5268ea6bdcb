package pgurl_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/postgres/pgurl"
)

// Nothing in this file connects.

// summary lists what decides where and how a connection is made.
func summary(config *pgxpool.Config) string {
	conn := config.ConnConfig
	var text strings.Builder
	fmt.Fprintf(&text, "%q %q %q %v %v %d %t", conn.User, conn.Password, conn.Database, conn.RuntimeParams, conn.ConnectTimeout,
		config.MaxConns, conn.ValidateConnect != nil)
	first := &pgconn.FallbackConfig{Host: conn.Host, Port: conn.Port, TLSConfig: conn.TLSConfig}
	for _, target := range append([]*pgconn.FallbackConfig{first}, conn.Fallbacks...) {
		fmt.Fprintf(&text, " %s:%d", target.Host, target.Port)
		if tls := target.TLSConfig; tls != nil {
			fmt.Fprintf(&text, "(TLS, checks name %t, chain alone %t)",
				!tls.InsecureSkipVerify, tls.VerifyPeerCertificate != nil)
		}
	}
	return text.String()
}

func assertMeans(t *testing.T, text, forPgx string) {
	t.Helper()
	want, err := pgxpool.ParseConfig(forPgx)
	require.NoError(t, err)
	if got, err := pgurl.Parse(text); assert.NoError(t, err, text) {
		assert.Equal(t, summary(want), summary(got), text)
	}
}

func TestLibpqStringsMeanWhatTheyDoToPgx(t *testing.T) {
	t.Setenv("PGHOST", "env.test")
	t.Setenv("PGPORT", "7")
	for _, text := range []string{
		"postgres://", "postgres:///shop", "postgres://:6", "postgres://a.test", "postgres://u:p+q%40%2F=@a.test:1/my%20db",
		"postgres://a.test,b.test/shop", "postgres://a.test:1,[::1]:2,b.test",
		"postgres://[fe80::1%25eth0]", "postgres://a.test:1?host=b.test",
		"postgres://a.test:1,b.test:2?port=3", "postgres://%2Frun%2Fpg:6/shop", "postgres:///shop?host=/cloudsql/a:b:c",
		"postgres://a.test?host=b.test&host=c.test", "postgres://a.test/?user=u@server&dbname=d",
		"postgres://a.test?ssl=true", "postgres://a.test?sslmode=disable&ssl=true", "postgres://a.test?ssl=true&sslmode=disable",
		"postgres://a.test?options=-c%20app.jwt_secret%3Dx&app.token=password%3D1&statement_timeout=5&pool_max_conns=3",
		"host=a.test,b.test port=1,2 target_session_attrs=read-write connect_timeout=3", "host=::1 user='' password=",
		`host = a.test  password = 'a \' \\ ;user=b' dbname=my\ db`, "password=a;b host=a.test",
		"host=a.test password=endpoint=e;b;",
		"host=a.test password=x statement_timeout=5 timezone=UTC", `host=a.test password=it's\`, "host=/run/pg user=IAM:me",
		"host=a.test user=CN=app,O=Acme", "host=/run/env=prod user='a,b=c' application_name=env=prod,app=shop",
		"postgres://a%3Db@a.test/c%2Cd%3De",
	} {
		assertMeans(t, text, text)
	}
}

func TestOtherToolsStringsAreTranslated(t *testing.T) {
	for _, c := range []struct{ text, forPgx string }{
		{"user=app;password=secret;host=a.test", "user=app password=secret host=a.test"},
		{
			"Password=a b=c;USER ID=app; Server = a.test ;Database=my db;",
			"user=app password='a b=c' host=a.test dbname='my db'",
		},
		{
			`Host=a.test;Pwd="a;""b";Application Name='it''s';Maximum Pool Size=1`,
			`host=a.test password=a;"b application_name=it\'s`,
		},
		{
			"Host=a.test:1,b.test;Port=2;Target Session Attributes=Primary;Timeout=4",
			"host=a.test,b.test port=1,2 target_session_attrs=primary connect_timeout=4",
		},
		{"Host=a.test;SSL Mode=VerifyFull;Search Path=a,b", "host=a.test sslmode=verify-full search_path=a,b"},
		{"Host=a.test;SslMode=VerifyCA;Integrated Security=False", "host=a.test sslmode=verify-ca"},
		{"Host=a.test;Ssl Mode=Require;Trust Server Certificate=true", "host=a.test sslmode=require"},
		{"Host=a.test User=app", "host=a.test user=app"},
		{"hostaddr=127.0.0.9 keepalives=1 fallback_application_name=x", "host=127.0.0.9 application_name=x"},
		{
			"jdbc:postgresql://a.test:1/d?user=u@server&password=p@+%2B&ssl=true",
			"host=a.test port=1 dbname=d user=u@server password='p@ +' sslmode=verify-full",
		},
		{
			"jdbc:postgresql://a.test/?sslmode=require&ssl&ApplicationName=My App",
			"host=a.test sslmode=require application_name='My App'",
		},
		{
			"jdbc:postgresql://a.test/?targetServerType=master&currentSchema=s",
			"host=a.test target_session_attrs=primary search_path=s",
		},
		{"postgresql+asyncpg://u:p@a.test/d?ssl=verify-full", "postgres://u:p@a.test/d?sslmode=verify-full"},
		{
			"postgresql+psycopg://u@/d?host=a.test:1&host=b.test:2&options=-c+jit=off",
			"user=u dbname=d host=a.test,b.test port=1,2 options='-c jit=off'",
		},
		{"postgresql://a.test/d?schema=s&pgbouncer=true&connection_limit=5", "postgres://a.test/d"},
		{"postgresql://a.test?sslmode=require&sslaccept=strict", "host=a.test sslmode=verify-full"},
		{"postgres://a.test?sslmode=no-verify", "host=a.test sslmode=require"},
		{"postgres://a.test?sslmode=verify-full&ssl=true", "host=a.test sslmode=verify-full"},
		{"postgres://a.test?ssl=false", "host=a.test sslmode=disable"},
	} {
		assertMeans(t, c.text, c.forPgx)
	}
	require.Equal(t, "My Shop", pgurl.Schema("postgresql://a.test/d?schema=My%20Shop"))
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		"Username=app;Password=s3cret":                              "has no host",
		"Host=a.test;Colour=red":                                    `parameter "Colour" is unknown`,
		"Host=a.test;Password=a;s3cret=b":                           "parameter 3 (not shown",
		"Host=a.test;Password=a;s3cret":                             "parameter 3 is malformed",
		"Host=a.test;Integrated Security=true":                      `"Integrated Security" is not supported`,
		"Host=a.test;SSL Mode=Always":                               "sslmode is invalid; use one of allow, disable",
		"host=a.test user= password=s3cret":                         `parameter "user" seems to run on into a password`,
		"user=app password= host=a.test":                            "run on into the host",
		"password=s3cret,host=a.test":                               "run on into the host",
		"host=a.test gssencmode=require":                            `"gssencmode" is not supported`,
		"host=a.test sslcrl=revoked.pem":                            `"sslcrl" is not supported`,
		"host=a.test ssl_min_protocol_version=TLSv1.3":              `"ssl_min_protocol_version" is not supported`,
		"host=a.test hostaddr=127.0.0.9":                            `"hostaddr" is not supported beside a host`,
		"DATABASE_URL=postgres://u:s3cret@a.test":                   "give the URL alone",
		"postgres://u%3As3cret@a.test":                              "encoded colon",
		"postgres://a.test/d;password=s3cret":                       "the URL's database seems to run on",
		"postgres://a.test?sslidentity=me.p12":                      "convert the PKCS#12 file",
		"postgres://a.test?sslcert=server.pem":                      "call it sslrootcert",
		"jdbc:postgresql://a.test/d?sslfactory=org.example.Factory": `"sslfactory" is not supported`,
		"jdbc:mysql://a.test/d?password=s3cret":                     `scheme "mysql" is unknown`,
		"host=" + strings.Repeat("a", 64<<10):                       "over 64 KiB",
	} {
		if _, err := pgurl.Parse(text); assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}

func TestAValueThatRunsOnIntoAMisspeltParameterIsRefusedUnquoted(t *testing.T) {
	for _, text := range []string{
		"Host=a.test;Username=app,Pasword=s3cret", "Host=a.test;Database=shop Pasword=s3cret",
		"Port=1;Host=/run/pg Pasword=s3cret", "postgres://a.test?user='app';pasword='s3cret'",
		"host=a.test user= pasword=s3cret", "host=a.test user=CN=app,pasword=s3cret", "host=a.test port=1&pasword=s3cret",
		"postgres://a.test/shop&pasword=s3cret", "postgres://a.test?statement_timeout=5;pasword=s3cret",
	} {
		if _, err := pgurl.Parse(text); assert.ErrorContains(t, err, "seems to run on into another parameter", text) {
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}
