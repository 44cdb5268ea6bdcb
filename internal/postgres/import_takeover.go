package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// A take-over is an import from an old table that has the very name that the outbox needs, such as
// outbox_events. One transaction renames the old table to outbox_events_old, creates the outbox's tables,
// grants the old table's writers and readers the same rights on the new one, and moves the rows.
// Writers wait for that transaction, and then find the new table under the name that they know.

const takenOverSuffix = "_old"

func (r *importRun) takeOver(ctx context.Context) error {
	err := pgx.BeginTxFunc(ctx, r.conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		r.enclosing = tx
		if err := r.db.send(ctx, r.conn, migrationLock); err != nil {
			return err
		}
		old, err := r.describe(ctx, r.options.Table)
		switch {
		case err != nil:
			return err
		case !old.hasOurName:
			return fmt.Errorf("outbox: %s is not in the way of %s; import it without taking it over",
				old.name, r.db.names.of(eventsTable))
		case old.isOurs:
			return errTakenOver
		}
		plan, err := r.plan(ctx, old)
		if err != nil {
			return err
		} else if r.options.DryRun {
			return r.rehearse(ctx, plan, false)
		}
		if err := r.replace(ctx, old); err != nil {
			return err
		}
		if old, err = r.describe(ctx, quoteName(old.schema, old.bareName+takenOverSuffix)); err != nil {
			return err
		}
		plan.old, r.result.Table = old, old.name
		return r.move(ctx, plan)
	})
	if errors.Is(err, errTakenOver) {
		r.enclosing = nil
		r.options.Table = r.db.names.of(eventsTable) + takenOverSuffix
		return r.fromTable(ctx)
	}
	if err != nil {
		r.result.Moved = 0 // The whole transaction was rolled back.
	}
	return err
}

// errTakenOver means that an earlier run has replaced the old table already. All that remains is to
// move any rows that are left in the renamed table.
var errTakenOver = errors.New("an earlier run has taken it over")

// replace renames the old table, creates the outbox's tables, and carries the grants over. If the old table has
// row-level security, SELECT grants are not carried over, since the new table lacks the policies that limited them.
func (r *importRun) replace(ctx context.Context, old oldTable) error {
	newName := old.bareName + takenOverSuffix
	var indexes, writers, readers []string
	err := r.db.send(ctx, r.conn,
		sqlOf(boundLockWait),
		verbatim(fmt.Sprintf("ALTER TABLE %s RENAME TO %s", old.name, quoteName(newName))),
		sqlOf(`
			SELECT ARRAY(SELECT relname::text FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = t.oid),
			       `+grantees("INSERT")+`, CASE WHEN NOT relrowsecurity THEN `+grantees("SELECT")+` END
			FROM pg_class t WHERE t.oid = $1::text::regclass`, quoteName(old.schema, newName)).
			into(&indexes, &writers, &readers))
	if err != nil {
		return fmt.Errorf("outbox: rename %s, which needs its owner and no open transaction on it: %w", old.name, err)
	}
	script, err := r.db.config.Migrations.SQL(r.db.config.Tables, 0, false)
	if err != nil {
		return err
	}
	// The old table's indexes keep their names, so any whose name the migration needs is renamed first.
	for _, index := range indexes {
		if strings.Contains(script, " "+index+" ") {
			script = fmt.Sprintf("ALTER INDEX %s RENAME TO %s;\n%s",
				quoteName(old.schema, index), quoteName(index+takenOverSuffix), script)
		}
	}
	for _, writer := range writers {
		grants, err := GrantSQL(r.db.config.Tables, "writer", writer)
		if err != nil {
			return err
		}
		script += grants
	}
	for _, reader := range readers { // An ORM that writes needs SELECT too, for its INSERT's RETURNING clause.
		script += fmt.Sprintf("GRANT SELECT ON %s TO %s;\n", r.db.names.of(eventsTable), quoteName(reader))
	}
	if err := r.conn.PgConn().Exec(ctx, script).Close(); err != nil {
		return fmt.Errorf("%w: migrate in the place of %s: %w", outbox.ErrSchemaConflict, old.name, err)
	}
	return nil
}

// grantees returns SQL for the roles that have a privilege on the table whose row of pg_class is in scope.
func grantees(privilege string) string {
	return `ARRAY(SELECT DISTINCT coalesce(rolname::text, 'public') FROM aclexplode(coalesce(relacl, acldefault('r', relowner)))
		LEFT JOIN pg_roles ON pg_roles.oid = grantee WHERE privilege_type = '` + privilege + `')`
}
