package drivertest

import (
	"testing"

	_ "modernc.org/sqlite"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func open(tb testing.TB, kind databases.Kind) Database {
	empty := kind.Empty(tb)
	return Database{
		Driver: driver.Of(empty.Store), WithLockKeys: driver.Of(empty.NewStore(store.Config{LockKeys: true})), DB: empty.DB,
		HasNoFloor: kind.Name == databases.PlainMySQL.Name,
	}
}

func TestEveryDatabasePassesTheSuite(t *testing.T) {
	kinds := []databases.Kind{
		databases.PostgreSQL, databases.MySQL, databases.PlainMySQL, databases.OddMySQL, databases.MariaDB, databases.OddMariaDB,
		databases.MattnSQLite, databases.PureGoSQLite,
	}
	databases.Each(t, kinds, func(t *testing.T, kind databases.Kind) {
		Run(t, func(tb testing.TB) Database { return open(tb, kind) })
	})
}
