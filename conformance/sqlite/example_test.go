package sqlite_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/outbox/outbox/conformance/sqlite"
)

// The result goes in conformance.Config.Database. In a test, the folder is t.TempDir().
func ExampleDatabase() {
	database := sqlite.Database("sqlite3", os.TempDir())
	description, err := database.Sandboxes.Describe(context.Background())
	if err != nil {
		panic(err)
	}
	fmt.Println(strings.SplitN(description, ", ", 2)[1]) // The version comes first.
	// Output: journal_mode WAL, synchronous FULL
}
