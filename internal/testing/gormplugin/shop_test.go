package gormplugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	puresqlite "github.com/glebarez/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var errRollBack = errors.New("roll back")

// setup is a kind of database, and how GORM is configured on it.
type setup struct {
	kind   databases.Kind
	mode   string
	config gorm.Config
	// postgres has the settings of GORM's dialect for PostgreSQL.
	postgres postgres.Config
}

var (
	onPostgres = setup{kind: databases.PostgreSQL}
	onMySQLs   = []setup{
		{kind: databases.MySQL}, {kind: databases.MariaDB},
		{kind: databases.PlainMySQL, mode: "both options", config: gorm.Config{PrepareStmt: true, SkipDefaultTransaction: true}},
	}
	onSQLites = []setup{
		{kind: databases.MattnSQLite},
		{kind: databases.PureGoSQLite, mode: "both options", config: gorm.Config{PrepareStmt: true, SkipDefaultTransaction: true}},
	}
	everyDatabase = slices.Concat([]setup{onPostgres}, onMySQLs, onSQLites)
	// withReturning can run a statement that has clause.Returning.
	withReturning = slices.Concat([]setup{onPostgres}, otherPostgresModes, onSQLites)
	everyMode     = slices.Concat(everyDatabase, otherPostgresModes)

	otherPostgresModes = []setup{
		{kind: databases.PostgreSQL, mode: "PrepareStmt", config: gorm.Config{PrepareStmt: true}},
		{
			kind: databases.PostgreSQL, mode: "SkipDefaultTransaction",
			config: gorm.Config{SkipDefaultTransaction: true}, postgres: postgres.Config{PreferSimpleProtocol: true},
		},
	}
)

// shop is a database with the plugin.
type shop struct {
	*gorm.DB
	setup    setup
	box      *ormadapter.Outbox
	t        *testing.T
	database *databases.Database
	seen     int
}

// connect returns a handle without the plugin, on a pool of one connection. A second would be a write outside the transaction.
func connect(tb testing.TB, s setup, database *databases.Database) (*gorm.DB, *ormadapter.Outbox) {
	tb.Helper()
	var dialector gorm.Dialector
	switch {
	case s.kind.Dialect == "postgres":
		s.postgres.DSN = cmp.Or(s.postgres.DSN, database.URL)
		dialector = postgres.New(s.postgres)
	case s.kind.Dialect == "mysql":
		dialector = mysql.New(mysql.Config{Conn: database.NewPool()})
	case s.kind.Name == databases.PureGoSQLite.Name:
		dialector = &puresqlite.Dialector{Conn: database.NewPool()}
	default:
		dialector = sqlite.New(sqlite.Config{Conn: database.NewPool()})
	}
	s.config.Logger = logger.Discard
	db, err := gorm.Open(dialector, &s.config)
	require.NoError(tb, err)
	pool, err := db.DB()
	require.NoError(tb, err)
	pool.SetMaxOpenConns(1)
	tb.Cleanup(func() { _ = pool.Close() }) // Its server may have been killed.
	box, err := ormadapter.New(db, store.Config{})
	require.NoError(tb, err)
	require.NoError(tb, box.Store().Migrate(tb.Context()))
	return db, box
}

// connectShop returns a new plugin on a database that exists.
func connectShop(t *testing.T, s setup, database *databases.Database) *shop {
	t.Helper()
	db, box := connect(t, s, database)
	require.NoError(t, db.Use(box))
	return &shop{DB: db, setup: s, box: box, t: t, database: database}
}

func openShop(t *testing.T, s setup) *shop {
	t.Helper()
	opened := connectShop(t, s, s.kind.Empty(t))
	require.NoError(t, opened.Session(&gorm.Session{}).AutoMigrate(&order{}, &line{}, &note{}))
	opened.database.Exec(ticketTables[s.kind.Dialect])
	return opened
}

// ticketTables have a key that the database makes up, and that is not a number.
var ticketTables = map[string]string{
	"postgres": "CREATE TABLE tickets (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), note text CHECK (note <> 'illegal'))",
	"mysql":    "CREATE TABLE tickets (id char(36) PRIMARY KEY DEFAULT (uuid()), note text CHECK (note <> 'illegal'))",
	"sqlite": `CREATE TABLE tickets (note text CHECK (note <> 'illegal'),
		id text PRIMARY KEY DEFAULT ('00000000-0000-4000-8000-' || lower(hex(randomblob(6)))))`,
}

// inTurn runs a test in a new shop for each setup. It suits a test that cannot be parallel.
func inTurn(t *testing.T, setups []setup, test func(t *testing.T, s *shop)) {
	t.Helper()
	for _, s := range setups {
		if s.mode == "" || !testing.Short() { // Each mode takes a database of its own.
			t.Run(strings.TrimSpace(s.kind.Name+" "+s.mode), func(t *testing.T) { test(t, openShop(t, s)) })
		}
	}
}

// in is [inTurn] beside other tests.
func in(t *testing.T, setups []setup, test func(t *testing.T, s *shop)) {
	t.Helper()
	t.Parallel()
	inTurn(t, setups, test)
}

func (s *shop) isOn(dialect string) bool { return s.Name() == dialect }

// column returns one column of the events, in their order.
func (s *shop) column(name string) []string {
	s.t.Helper()
	return s.database.Strings("SELECT " + name + " FROM outbox_events ORDER BY sequence")
}

// gave checks a write, and the events that have been committed since the last check.
func (s *shop) gave(err error, want ...string) {
	s.t.Helper()
	require.NoError(s.t, err)
	got := s.column("concat_ws(' ', aggregate_type, aggregate_id, event_type)")[s.seen:]
	require.Equal(s.t, strings.Join(want, "\n"), strings.Join(got, "\n"))
	s.seen += len(got)
}

// refused checks that a write failed for a reason that matches, in any letter case, and left no event.
func (s *shop) refused(err error, reason string) {
	s.t.Helper()
	require.Error(s.t, err)
	require.Regexp(s.t, "(?i)"+reason, err.Error())
	s.gave(nil)
}

// countPayloadsWith counts the events whose payload has a field with the value of one of their columns.
func (s *shop) countPayloadsWith(field, column string) (count int) {
	s.t.Helper()
	values := s.column(column)
	for i, payload := range s.column("payload") {
		var fields map[string]json.RawMessage
		if json.Unmarshal([]byte(payload), &fields) == nil && strings.Trim(string(fields[field]), `"`) == values[i] {
			count++
		}
	}
	return count
}

// lineEvent is what [shop.gave] wants for the line that has an item. Databases differ in the ids that a conflict uses up.
func (s *shop) lineEvent(item, change string) string {
	s.t.Helper()
	ids := s.database.Strings(fmt.Sprintf("SELECT id FROM %s WHERE item = '%s'", s.Statement.Quote("lines"), item))
	require.Len(s.t, ids, 1)
	return "line " + ids[0] + " " + change
}

// exec runs SQL in which the table "lines", whose name MySQL has reserved, need not be quoted.
func (s *shop) exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		s.database.Exec(s.quoteLines(statement))
	}
}

func (s *shop) count(from string) int {
	s.t.Helper()
	return s.database.Count(s.quoteLines(from))
}

func (s *shop) quoteLines(sql string) string {
	return strings.Replace(sql, "lines", s.Statement.Quote("lines"), 1)
}
