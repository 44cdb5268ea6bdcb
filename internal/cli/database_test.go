package cli

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestOtherToolsConnectionStringsReachTheirTables(t *testing.T) {
	withoutDefaultServer(t)
	db := testenv.EmptyDatabase(t, testenv.Postgres(t))
	pooled := testenv.PgBouncer(t, testenv.Postgres(t)).URL(db.Name)
	host, port, err := net.SplitHostPort(addressOf(t, db.URL))
	require.NoError(t, err)
	fill := strings.NewReplacer("HOST", host, "PORT", port, "NAME", db.Name, "SECRET", servers.Password).Replace
	db.Exec("CREATE SCHEMA dotnet; CREATE SCHEMA java")
	for text, schema := range map[string]string{
		"user=postgres;password=SECRET;host=HOST;port=PORT;database=NAME":                                      "public",
		"Server=HOST;Port=PORT;Database=NAME;User Id=postgres;Password=SECRET;Search Path=dotnet;Pooling=true": "dotnet",
		"host=HOST port=PORT dbname=NAME user=postgres password=SECRET keepalives=1 keepalives_idle=30":        "public",
		"jdbc:postgresql://HOST:PORT/NAME?user=postgres&password=SECRET&currentSchema=java&tcpKeepAlive=true":  "java",
		"postgresql+psycopg2://postgres:SECRET@HOST:PORT/NAME?gssencmode=disable":                              "public",
		db.URL + "&schema=public&pgbouncer=true&connection_limit=5":                                            "public",
		pooled + "&schema=Shop&pgbouncer=true&connection_limit=5":                                              "Shop",
	} {
		code, _,
			stderr := run(t.Context(), "migrate", "--database-url", fill(text), "--table-prefix", "t"+testenv.Name()[:5]+"_")
		if assert.Zero(t, code, "%s: %s", text, stderr) {
			const newest = "SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace " +
				"WHERE relname LIKE '%\\_history' ORDER BY c.oid DESC LIMIT 1"
			assert.Equal(t, schema, testenv.Value[string](db, newest), text)
		}
	}

	t.Setenv("OUTBOX_DATABASE_URL", db.URL+"&schema=Shop")
	require.Contains(t, succeed(t, "migrate", "--print"), `"Shop".outbox_events`)
	require.Contains(t, succeed(t, "migrate", "--print", "--schema", "own"), `"own".outbox_events`)
}

func TestARefusedLoginShowsTheRefusalAndItsHostAlone(t *testing.T) {
	postgres, nowhere := testenv.Postgres(t), withoutDefaultServer(t)
	address := addressOf(t, postgres.URL("postgres"))
	code, _, stderr := run(t.Context(), "status", "--database-url",
		"postgres://postgres:wrong@"+nowhere+","+address+"/postgres?sslmode=prefer")
	require.Equal(t, exitFailure, code)
	require.Regexp(t, "check the user name and password.*"+address+".*password authentication failed", stderr)
	require.NotContains(t, stderr, "tls error")
	require.NotContains(t, stderr, nowhere)
}
