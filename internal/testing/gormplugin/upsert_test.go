package gormplugin

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/databases"
)

// account has a key that the service makes up.
type account struct {
	ID     string
	Email  string
	Closed bool
}

func (*account) OutboxEvents(change outbox.Change) ([]outbox.Event, error) {
	event, err := outbox.NewEvent("account", "", string(change), "")
	return []outbox.Event{event}, err
}

var setEmail = clause.AssignmentColumns([]string{"email"})

func TestAnUpsertOnAConstraintSaysWhatItDidToEachRow(t *testing.T) {
	in(t, append([]setup{onPostgres}, otherPostgresModes...), func(t *testing.T, s *shop) {
		byItem := clause.OnConflict{OnConstraint: "uni_lines_item", UpdateAll: true}
		s.gave(s.Clauses(byItem).Create(&line{Item: "cup"}).Error, "line 1 created")
		s.gave(s.Clauses(byItem).Create(&line{Item: "cup"}).Error, "line 1 updated")
		lines := []line{{Item: "pot"}, {Item: "cup"}, {Item: "jug"}, {Item: "pan"}}
		s.gave(gorm.G[line](s.DB, byItem).CreateInBatches(t.Context(), &lines, 3),
			"line 3 created", "line 1 updated", "line 5 created", "line 6 created")
	})
}

func TestAnUpsertIsUnderstoodWhateverItsConflictTarget(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE accounts (id text, email text, closed bool)"
	email := []clause.Column{{Name: "email"}}
	s := openShop(t, onPostgres)
	for name, c := range map[string]struct {
		schema   string
		conflict clause.OnConflict
	}{
		"a column": {table + "; CREATE UNIQUE INDEX ON accounts (email)", clause.OnConflict{Columns: email}},
		"an expression": {table + "; CREATE UNIQUE INDEX ON accounts (lower(email))",
			clause.OnConflict{Columns: []clause.Column{{Name: "lower(email)", Raw: true}}}},
		"a partial index": {table + "; CREATE UNIQUE INDEX ON accounts (email) WHERE NOT closed;" +
			"INSERT INTO accounts VALUES ('old', 'a@', true)",
			clause.OnConflict{Columns: email, TargetWhere: clause.Where{Exprs: []clause.Expression{gorm.Expr("NOT closed")}}}},
		"a partitioned table": {table + " PARTITION BY LIST (email); CREATE TABLE part PARTITION OF accounts DEFAULT;" +
			"ALTER TABLE accounts ADD CONSTRAINT one_email UNIQUE (email)", clause.OnConflict{OnConstraint: "one_email"}},
	} {
		t.Log(name)
		s.exec("DROP TABLE IF EXISTS accounts; " + c.schema)
		c.conflict.DoUpdates = setEmail
		s.gave(s.Clauses(c.conflict).Create(&account{ID: "first", Email: "a@"}).Error, "account first created")
		second := &account{ID: "second", Email: "a@"}
		s.gave(s.Clauses(c.conflict).Create(second).Error, "account first updated")
		require.Equal(t, "first", second.ID)
	}
}

func TestAnUpsertThatSkipsRows(t *testing.T) {
	t.Parallel()
	s := openShop(t, onPostgres)
	s.exec("CREATE TABLE accounts (id text PRIMARY KEY, email text, closed bool);" +
		"INSERT INTO accounts VALUES ('shut', '', true), ('open', '', false)")
	isOpen := gorm.Expr("accounts.closed = ?", false)
	unlessClosed := clause.OnConflict{UpdateAll: true, Where: clause.Where{Exprs: []clause.Expression{isOpen}}}
	s.gave(s.Transaction(func(tx *gorm.DB) error {
		for _, id := range []string{"shut", "new", "open"} {
			require.NoError(t, tx.Clauses(unlessClosed).Create(&account{ID: id}).Error)
		}
		return nil
	}), "account new created", "account open updated")
	s.refused(s.Clauses(unlessClosed).Create([]account{{ID: "shut"}, {ID: "open"}}).Error, "only some of its 2 account models")
	s.gave(s.Select("id").Save([]account{{ID: "open"}, {ID: "bare"}}).Error, "account bare created")

	skip := clause.OnConflict{DoNothing: true}
	s.gave(s.Clauses(skip).Create([]account{{ID: "twice"}, {ID: "twice"}}).Error, "account twice created")
	s.gave(s.Clauses(skip).Create([]line{{ID: 70, Item: "cup"}, {Item: "pot"}}).Error, "line 70 created", "line 1 created")
	s.gave(s.Clauses(skip).Create([]line{{Item: "cup"}, {ID: 71, Item: "jug"}}).Error, "line 71 created")
	s.refused(s.Clauses(skip).Create([]line{{Item: "cup"}, {Item: "pan"}}).Error, "only some of its 2 line models")
}

func TestAnUpsertThatLosesARaceToInsertIsAnUpdate(t *testing.T) {
	t.Parallel()
	s := openShop(t, onPostgres)
	winner := s.database.Postgres.Begin()
	_, err := winner.Exec(t.Context(), "INSERT INTO lines (id, item) VALUES (80, 'winner')")
	require.NoError(t, err)
	loser := make(chan error)
	go func() { loser <- s.Save([]line{{ID: 80, Item: "loser"}, {ID: 81, Item: "cup"}}).Error }()
	s.database.Postgres.WaitForCount(1, "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	require.NoError(t, winner.Commit(t.Context()))
	s.gave(<-loser, "line 80 updated", "line 81 created")
}

func TestAnUpdateThatATriggerCancelsDoesNotMarkTheNextInsert(t *testing.T) {
	t.Parallel()
	s := openShop(t, setup{kind: databases.PostgreSQL, postgres: postgres.Config{WithoutReturning: true}})
	s.exec(`INSERT INTO lines (id, item) VALUES (1, 'cup');
		CREATE TRIGGER quiet BEFORE UPDATE ON lines FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()`)
	s.gave(s.Transaction(func(tx *gorm.DB) error {
		require.NoError(t, tx.Save([]line{{ID: 1, Item: "cup"}}).Error)
		return tx.Save([]line{{ID: 2, Item: "pot"}}).Error
	}), "line 2 created")
}
