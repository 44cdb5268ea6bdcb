package mysql

import (
	"fmt"
	"strings"

	"github.com/outbox/outbox/internal/driver"
)

// withoutReturning lets the GORM plugin learn which row an upsert has met, through the session's variables. The count of rows
// would not do, since an unchanged row counts as 0 or 1 by the client's settings. Nor would reading the row beforehand:
// any unique index can cause the conflict, and a locking read of a missing row makes concurrent upserts deadlock.
var withoutReturning = &driver.WithoutReturning{
	Note: func(column string, place int, statement int64) string {
		// The number must seem to depend on the row. MariaDB assigns a constant beforehand, whether or not there is a conflict.
		number := fmt.Sprintf("IF(LENGTH(%s), %d, %[2]d)", column, statement)
		return fmt.Sprintf("IF(CONCAT(@outbox_statement := %s, @outbox_noted_%d := %s) = '', %[3]s, %[3]s)", number, place, column)
	},
	Recall: func(columns []string, statement int64) string {
		noted := make([]string, len(columns))
		for place, column := range columns {
			noted[place] = fmt.Sprintf("@outbox_noted_%d AS %s", place, column)
		}
		return fmt.Sprintf("SELECT %s FROM DUAL WHERE @outbox_statement = %d", strings.Join(noted, ", "), statement)
	},
	LastID: "LAST_INSERT_ID()",
	IDStep: "SELECT @@auto_increment_increment",
}

func (engine) Dialect() driver.Dialect {
	return driver.Dialect{Name: "mysql", WithoutReturning: withoutReturning, CommitsAfterFailure: true}
}
