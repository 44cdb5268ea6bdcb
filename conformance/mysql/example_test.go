package mysql_test

import (
	"fmt"

	"github.com/outbox/outbox/conformance/mysql"
)

// The result goes in conformance.Config.Database. A mistake in the URL shows before any scenario runs.
func ExampleDatabase() {
	_, err := mysql.Database("mysql://app:secret@localhost")
	fmt.Println(err)
	// Output: the URL names no database; write mysql://user:password@host/database
}
