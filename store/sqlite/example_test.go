package sqlite_test

import (
	"fmt"
	"regexp"

	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/sqlite"
)

func ExampleMigrationSQL() {
	script, err := sqlite.MigrationSQL(store.Config{TablePrefix: "billing_"}, 0)
	if err != nil {
		panic(err)
	}
	fmt.Println(regexp.MustCompile(`CREATE TABLE \w+`).FindString(script))
	// Output: CREATE TABLE billing_events
}
