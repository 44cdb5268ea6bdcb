package cli

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/postgres/pgurl"
	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports/brokers"
)

// secretMark starts every piece of a planted secret, so that a piece is found however the rest was cut or encoded.
const secretMark = "zq7"

// In these shapes, § is the secret, HOST and PORT are a server's, and each <separator> may be mistyped.
var (
	databaseShapes = []string{
		"postgres://app:§@HOST:PORT/postgres<?>sslmode=disable<&>application_name=x",
		"postgresql://app:§@HOST:PORT<,>HOST:PORT/postgres<?>schema=public<&>pgbouncer=true",
		"postgresql+asyncpg://app:§@HOST:PORT/postgres<?>ssl=disable",
		"postgres://HOST:PORT/postgres<?>user=app<&>password=§<&>sslmode=disable",
		"postgres://app@HOST:PORT<?>sslmode=disable<&>sslpassword=§",
		"jdbc:postgresql://HOST:PORT/postgres<?>user=app<&>password=§",
		"host=HOST< >port=PORT< >user=app< >password=§< >dbname=postgres",
		"password=§< >user=app< >host=HOST< >port=PORT",
		"host = HOST< >port = PORT< >user=< >password = '§'",
		"host=HOST< >port=PORT< >dbname=postgres://app:§@HOST:PORT",
		"user=app<;>password=§<;>host=HOST<;>port=PORT",
		"Server=HOST<;>Port=PORT<;>Database=postgres<;>User Id=app<;>Password=§<;>",
		`Host=HOST:PORT<;> Username=app<;> PWD="§"<;> SSL Mode=Disable`,
		// The password's name is misspelt, so nothing marks what follows it as a secret.
		"Host=HOST<;>Port=PORT<;>Database=postgres<;>Username=app,Pasword=§",
		"host=HOST< >port=PORT< >user=app< >dbname=postgres&pasword=§",
		"postgres://HOST:PORT/postgres<?>user=app;pasword=§",
	}
	brokerShapes = []string{
		"redis://:§@HOST:PORT/0<?>max_len=5",
		"redis://HOST:PORT<,>password=§<,>ssl=false",
		"redis+sentinel://HOST:PORT<,>HOST:PORT/main<?>sentinel_password=§<&>max_len=5",
		"redis+sentinel://app:§@HOST:PORT/main/0<?>sentinel_username=app<&>sentinel_password=§",
		"amqp://app:§@HOST:PORT/shop<?>heartbeat=5",
		"amqps://HOST:PORT/shop<?>cacertfile=missing.pem<&>password=§",
		"kafka://app:§@HOST:PORT<,>HOST:PORT<?>sasl=plain<&>client_id=x",
		"kafka://HOST:PORT<?>compression=gzip<&>sasl.password=§",
		"host=HOST:PORT<;>username=app<;>password=§",
	}
	// wellFormed strings are for the places where no connection string belongs.
	wellFormed = []string{
		"postgres://app:§@HOST:PORT/shop", "redis://:§@HOST:PORT", "host=HOST port=PORT password=§",
		"Host=HOST;Port=PORT;Password=§", "redis+sentinel://HOST:PORT/main?sentinel_password=§",
	}
	fileLayouts = []string{
		"brokers:\n  main: %s", "brokers: {main: %s}", "brokers: %s", "brokers:\n- %s",
		"brokers:\n  %s", "%s", "%s: main", "%q: 1\n%[1]q: 2",
		"retention: %q", "topics: {%q: {weight: 0}}", "topics: {a: {weight: %q}}",
		"topics: {a: {let_pass: %q}}", "routes:\n- to: %q",
	}
	wrappings = []string{`"%s"`, "'%s'", " %s\r\n", "DATABASE_URL=%s", "psql '%s'", "%s %[1]s", "%s,%[1]s", "<%s>", "url: %s"}
)

// planter makes connection strings with a secret in them, written well and badly.
type planter struct{ *rand.Rand }

func newPlanter(seed uint64) planter { return planter{rand.New(rand.NewPCG(seed, 0))} }

func (p planter) pick(choices ...string) string { return choices[p.IntN(len(choices))] }

func (p planter) secret() string {
	var secret strings.Builder
	for range 1 + p.IntN(4) {
		secret.WriteString(secretMark + p.pick("a", "B9", "_c", ".d"))
		secret.WriteString(p.pick("", "=", "=", "=", " ", " ", "&", "&", ";", ",", ":", "@", "/",
			"?", "#", "%", "'", `"`, `\`, "://", "]", "}", "`", "\n"))
	}
	if p.IntN(4) == 0 {
		return url.QueryEscape(secret.String())
	}
	return secret.String()
}

var separatorInShape = regexp.MustCompile(`<.>`)

func (p planter) plant(shapes []string, address string) string {
	text := separatorInShape.ReplaceAllStringFunc(p.pick(shapes...), func(separator string) string {
		if p.IntN(8) == 0 {
			return p.pick(" ", ";", "&", "?", ",", "\n", "; ", "&amp;")
		}
		return separator[1:2]
	})
	host, port, _ := net.SplitHostPort(address)
	text = strings.NewReplacer("HOST", host, "PORT", port, "§", p.secret()).Replace(text)
	if p.IntN(6) == 0 {
		return fmt.Sprintf(p.pick(wrappings...), text)
	}
	return text
}

// file puts text on one line of a config file. On a second line, it would be a YAML key like any other.
func (p planter) file(text string) string {
	return fmt.Sprintf(p.pick(fileLayouts...), strings.ReplaceAll(text, "\n", " "))
}

func assertNoSecret(t *testing.T, output string, input ...string) bool {
	t.Helper()
	return assert.NotContains(t, strings.ToLower(output), secretMark, "given %q", input)
}

// withoutDefaultServer points a string that has lost its host at an address where nothing listens.
func withoutDefaultServer(t *testing.T) (nowhere string) {
	t.Helper()
	nowhere = testenv.UnusedAddress(t)
	host, port, err := net.SplitHostPort(nowhere)
	require.NoError(t, err)
	t.Setenv("PGHOST", host)
	t.Setenv("PGPORT", port)
	return nowhere
}

var everyScheme = []string{"kafka", "amqp", "amqps", "redis", "redis+sentinel"}

// Nothing connects here. What a parser accepts is searched in the parts that a failed connection would quote.
func TestNoParserShowsAPlantedSecret(t *testing.T) {
	nowhere, random := withoutDefaultServer(t), newPlanter(1)
	accepted := 0
	for range 1500 {
		database, broker := random.plant(databaseShapes, nowhere), random.plant(brokerShapes, nowhere)
		config, err := pgurl.Parse(database)
		shown := fmt.Sprint(err)
		if err == nil {
			accepted++
			conn := config.ConnConfig
			shown = fmt.Sprint(conn.Host, conn.User, conn.Database,
				conn.RuntimeParams["application_name"], pgurl.Schema(database))
			for _, fallback := range conn.Fallbacks {
				shown += fallback.Host
			}
		}
		transport, err := brokers.Open(broker)
		shown += fmt.Sprint(err)
		if err == nil {
			require.NoError(t, transport.Close())
			u, err := urls.Parse(broker, everyScheme...)
			require.NoError(t, err)
			shown += fmt.Sprint(u.Hosts, u.User.Username(), u.Path)
		}
		file := random.file(random.plant(wellFormed, nowhere))
		_, err = parseConfig([]byte(file))
		if !assertNoSecret(t, shown+fmt.Sprint(err), database, broker, file) {
			return
		}
	}
	require.Greater(t, accepted, 300, "the shapes must not all be refused")
}

// reachesOnly reports whether a string is refused, or else names no address but the given ones, as a database and as a broker.
func reachesOnly(text string, allowed ...string) bool {
	var addresses []string
	if config, err := pgurl.Parse(text); err == nil {
		addresses = append(addresses, net.JoinHostPort(config.ConnConfig.Host, strconv.Itoa(int(config.ConnConfig.Port))))
		for _, fallback := range config.ConnConfig.Fallbacks {
			addresses = append(addresses, net.JoinHostPort(fallback.Host, strconv.Itoa(int(fallback.Port))))
		}
	}
	if u, err := urls.Parse(text, everyScheme...); err == nil {
		addresses = append(addresses, u.Addresses(0)...)
	}
	return !slices.ContainsFunc(addresses, func(address string) bool { return !slices.Contains(allowed, address) })
}

func addressOf(t *testing.T, serverURL string) string {
	t.Helper()
	parsed, err := url.Parse(serverURL)
	require.NoError(t, err)
	return parsed.Host
}

func TestNoCommandShowsAPlantedSecret(t *testing.T) {
	db, nowhere, random := testenv.NewDatabase(t), withoutDefaultServer(t), newPlanter(2)
	postgres := addressOf(t, db.URL)
	// With a user that the server knows, and a password that it may take, it goes on to judge the parameters.
	shapes := slices.Concat(databaseShapes, slices.Repeat([]string{db.URL + "&sslpassword=§"}, 3))
	t.Setenv("OUTBOX_DATABASE_URL", db.URL)
	try := func(t *testing.T, args ...string) {
		t.Helper()
		_, stdout, stderr := run(t.Context(), args...)
		assertNoSecret(t, stdout+stderr, args...)
	}
	each := func(name string, times int, shapes []string, address string, use func(t *testing.T, text string)) {
		t.Run(name, func(t *testing.T) {
			for done := 0; done < times && !t.Failed(); {
				if text := random.plant(shapes, address); reachesOnly(text, postgres, nowhere) {
					use(t, text)
					done++
				}
			}
		})
	}

	each("database flag", 120, shapes, postgres, func(t *testing.T, text string) { try(t, "status", "--database-url", text) })
	each("database variable", 10, shapes, nowhere, func(t *testing.T, text string) {
		t.Setenv("OUTBOX_INBOX_URL", text)
		try(t, "await", "--consumer", "c", "--topic", "t")
	})
	each("broker flag", 25, brokerShapes, nowhere, func(t *testing.T, text string) { try(t, "doctor", "--broker-url", text) })

	each("wrong place", 15, wellFormed, nowhere, func(t *testing.T, text string) {
		for _, args := range [][]string{
			{text}, {"help", text}, {"completion", text}, {"dead", "show", text}, {"tail", text},
			{"status", "--database-url " + text}, {"help", "--url " + text}, {"completion", "--url " + text},
			{"status", "--database-url", db.URL, "--database-url", text}, {"status", "--json=" + text},
			{"status", "--schema", "--database-url=" + text}, {"status", "--interval", text}, {"events", "--limit", text},
			{"doctor", "--config", text}, {"relay", "--weight", text}, {"import", "--all-pending", "--from", text},
		} {
			try(t, args...)
		}
	})
	each("wrong variable", 15, wellFormed, nowhere, func(t *testing.T, text string) {
		for _, name := range []string{"OUTBOX_LIMIT", "OUTBOX_SINCE", "OUTBOX_SCHEMA"} {
			t.Setenv(name, text)
			try(t, "events")
			t.Setenv(name, "")
		}
	})

	each("config file", 25, wellFormed, nowhere, func(t *testing.T, text string) {
		file := random.file(text)
		config, _ := parseConfig([]byte(file))
		for _, broker := range config.Brokers {
			if !reachesOnly(broker, nowhere) {
				return
			}
		}
		path := fileWith(t, file)
		_, stdout, stderr := run(t.Context(), "relay", "--config", path)
		assertNoSecret(t, stdout+stderr, file)
	})
}

func TestAServerThatRefusesHalfOfAPasswordDoesNotQuoteIt(t *testing.T) {
	postgres := testenv.Postgres(t)
	for _, server := range []string{postgres.URL("postgres"), testenv.PgBouncer(t, postgres).URL("postgres")} {
		code, _, stderr := run(t.Context(), "status", "--database-url", server+"&sslpassword=a&"+secretMark+"_b=c")
		assertNoSecret(t, stderr, server)
		require.Contains(t, stderr, "the parameter after the password is refused")
		require.Equal(t, exitFailure, code)
	}
}

func TestARelayThatIsLockedOutLogsNoPassword(t *testing.T) {
	db, redis := testenv.NewDatabase(t), redistest.Shared(t)
	role, _ := db.Role("relay")
	db.Exec("ALTER ROLE " + role + " PASSWORD '" + secretMark + ";a b'")
	// Connections that expire make the relay log in again.
	database := fmt.Sprintf(`Host=%s;Database=%s;Username=%s;Password="%s;a b";pool_max_conn_lifetime=200ms`,
		addressOf(t, db.URL), db.Name, role, secretMark)
	require.True(t, reachesOnly(database, addressOf(t, db.URL)))
	var log testenv.Log
	stop := testenv.Background(t, func(ctx context.Context) error {
		Run(ctx, []string{"outbox", "relay", "--database-url", database, "--broker-url", redis.URL(), "--log-level", "debug"},
			&log, &log)
		return nil
	})
	db.WaitForCount(1, "outbox_relays")
	db.Exec("ALTER ROLE " + role + " PASSWORD 'another'")
	testenv.WaitFor(t, "the refusal to be logged", func() bool {
		return strings.Contains(log.Logged(), "password authentication failed")
	})
	stop()
	assertNoSecret(t, log.Logged())
	require.NotContains(t, log.Logged(), servers.Password)
}
