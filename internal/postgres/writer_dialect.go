package postgres

import "github.com/outbox/outbox/internal/driver"

// Dialect returns the SQL with which the GORM plugin tells an upsert's updates from its inserts. It uses a transaction-local
// setting. For each row that the upsert updates, DO UPDATE ... WHERE sets it, and RETURNING then reads and clears it.
//
// This works for any conflict target, and for a row that another transaction has just inserted. The usual test,
// xmax <> 0, is an error on partitioned tables and views. If a trigger cancels an update, RETURNING does not
// clear the setting. Its value is therefore the statement's time, which later statements do not match.
func (d *Driver) Dialect() driver.Dialect {
	return driver.Dialect{
		Name:         "postgres",
		MarkConflict: `set_config('outbox.conflict', statement_timestamp()::text, true) <> ''`,
		ConflictWasMarked: `CASE WHEN current_setting('outbox.conflict', true) = statement_timestamp()::text ` +
			`THEN set_config('outbox.conflict', '', true) = '' ELSE false END`,
		ReturningSeesJoins: true,
	}
}
