package mysql

import (
	"fmt"
	"strings"

	"github.com/outbox/outbox/internal/driver"
)

// withoutReturning lets the GORM plugin learn which rows a statement has met, through the session's variables. The count of rows
// would not do, since an unchanged row counts as 0 or 1 by the client's settings. Nor would reading the row beforehand:
// any unique index can cause the conflict, and a locking read of a missing row makes concurrent upserts deadlock.
var withoutReturning = &driver.WithoutReturning{
	ForgetNotes: "SET @outbox_notes = 0",
	Note: func(column string, place int) string {
		// The count must seem to depend on the row. MariaDB assigns a constant beforehand, whether or not there is a row.
		count := fmt.Sprintf("@outbox_notes := @outbox_notes + IF(LENGTH(%s), 1, 1)", column)
		return fmt.Sprintf("IF(CONCAT(%s, @outbox_noted_%d := %s) = '', %[3]s, %[3]s)", count, place, column)
	},
	Recall: func(columns []string) string {
		noted := make([]string, len(columns))
		for place, column := range columns {
			noted[place] = fmt.Sprintf("@outbox_noted_%d AS %s", place, column)
		}
		return "SELECT " + strings.Join(noted, ", ") + " FROM DUAL WHERE @outbox_notes > 0"
	},
	CountNotes:   "SELECT CAST(@outbox_notes AS SIGNED)",
	ForgetLastID: "DO LAST_INSERT_ID(0)",
	LastID:       "LAST_INSERT_ID()",
	IDStep:       "SELECT @@auto_increment_increment",
}

func (engine) Dialect() driver.Dialect {
	return driver.Dialect{Name: "mysql", WithoutReturning: withoutReturning, CommitsAfterFailure: true}
}
