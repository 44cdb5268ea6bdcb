package postgres

import "github.com/outbox/outbox/internal/driver"

// Dialect tells an upsert's updates from its inserts with a transaction-local setting. For each row
// that the upsert updates, DO UPDATE ... WHERE sets it, and RETURNING then reads and clears it.
//
// That holds for any conflict target, and for a row that another transaction has just inserted. The
// usual test, xmax <> 0, is an error on partitioned tables and views. The value is the statement's time,
// so that a mark which a trigger leaves behind by cancelling an update means nothing to later statements.
func (d *Driver) Dialect() driver.Dialect {
	return driver.Dialect{
		Name:         "postgres",
		MarkConflict: `set_config('outbox.conflict', statement_timestamp()::text, true) <> ''`,
		ConflictWasMarked: `CASE WHEN current_setting('outbox.conflict', true) = statement_timestamp()::text ` +
			`THEN set_config('outbox.conflict', '', true) = '' ELSE false END`,
		ReturningSeesJoins: true,
	}
}
