package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox"
)

// oldTable is another outbox's table.
type oldTable struct {
	// name is quoted for SQL. Schema and bareName are not.
	name, schema, bareName string
	// types holds each column's type.
	types map[string]string
	// serials are the columns that a sequence fills.
	serials            []string
	hasOurName, isOurs bool
}

func (r *importRun) describe(ctx context.Context, table string) (oldTable, error) {
	old := oldTable{types: map[string]string{}}
	err := r.store.send(ctx, r.conn, sqlOf(`
		SELECT c.oid::regclass::text, n.nspname::text, c.relname::text, coalesce(c.oid = to_regclass($2::text), false),
		       a.attname::text, format_type(coalesce(nullif(t.typbasetype, 0), t.oid), NULL),
		       a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%', false)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
		JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
		WHERE c.oid = to_regclass($1::text) AND c.relkind IN ('r', 'p')`, table, r.store.eventsTable()).each(func(row pgx.Row) error {
		var column, columnType string
		var isSerial bool
		err := row.Scan(&old.name, &old.schema, &old.bareName, &old.hasOurName, &column, &columnType, &isSerial)
		if old.types[column] = columnType; isSerial {
			old.serials = append(old.serials, column)
		}
		return err
	}))
	if err != nil || old.name == "" {
		return old, errors.Join(fmt.Errorf("outbox: cannot find the table %#q; write it as in SQL, such as legacy.outbox, "+
			`with double quotes to keep capitals (in a shell, '"Outbox"')`, table), err)
	}
	var isSecured bool
	if err := r.store.send(ctx, r.conn, sqlOf("SELECT row_security_active($1::text)", old.name).into(&isSecured)); err != nil {
		return old, err
	} else if isSecured {
		return old, fmt.Errorf("%w; import as a role with BYPASSRLS, or switch row-level security off on %s", errRowSecurity, old.name)
	}
	old.isOurs = old.hasOurName && old.types["replayed_at"] != "" && old.types["replay_of"] != ""
	return old, nil
}

const takenOverSuffix = "_old"

func (r *importRun) takeOver(ctx context.Context) error {
	err := pgx.BeginTxFunc(ctx, r.conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		r.enclosing = tx
		if err := r.store.send(ctx, r.conn, migrationLock); err != nil {
			return err
		}
		old, err := r.describe(ctx, r.options.Table)
		switch {
		case err != nil:
			return err
		case !old.hasOurName:
			return fmt.Errorf("outbox: %s is not in the way of %s; import it without taking it over", old.name, r.store.eventsTable())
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
		if old, err = r.describe(ctx, pgx.Identifier{old.schema, old.bareName + takenOverSuffix}.Sanitize()); err != nil {
			return err
		}
		plan.old, r.result.Table = old, old.name
		return r.move(ctx, plan)
	})
	if errors.Is(err, errTakenOver) {
		r.enclosing, r.options.Table = nil, r.store.eventsTable()+takenOverSuffix
		return r.fromTable(ctx)
	}
	if err != nil {
		r.result.Moved = 0
	}
	return err
}

var errTakenOver = errors.New("an earlier run has taken it over")

// replace puts the outbox's tables in the old one's place. Its writers wait meanwhile,
// and then find the new table under the same name.
func (r *importRun) replace(ctx context.Context, old oldTable) error {
	var indexes, writers, readers []string
	err := r.store.send(ctx, r.conn,
		sqlOf(patientLocks),
		verbatim(fmt.Sprintf("ALTER TABLE %s RENAME TO %s", old.name, pgx.Identifier{old.bareName + takenOverSuffix}.Sanitize())),
		sqlOf(`
			SELECT ARRAY(SELECT relname::text FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = t.oid),
			       `+grantees("INSERT")+`, CASE WHEN NOT relrowsecurity THEN `+grantees("SELECT")+` END
			FROM pg_class t WHERE t.oid = $1::text::regclass`, pgx.Identifier{old.schema, old.bareName + takenOverSuffix}.Sanitize()).into(&indexes, &writers, &readers))
	if err != nil {
		return fmt.Errorf("outbox: rename %s, which needs its owner and no open transaction on it: %w", old.name, err)
	}
	script, err := migrationSQL(r.store.config, 0, false)
	if err != nil {
		return err
	}
	for _, index := range indexes {
		if strings.Contains(script, " "+index+" ") {
			script = fmt.Sprintf("ALTER INDEX %s RENAME TO %s;\n%s", pgx.Identifier{old.schema, index}.Sanitize(), pgx.Identifier{index + takenOverSuffix}.Sanitize(), script)
		}
	}
	for _, writer := range writers {
		grants, err := GrantSQL(r.store.config, DutyWriter, writer)
		if err != nil {
			return err
		}
		script += grants
	}
	for _, reader := range readers { // Among them is an ORM, whose insert has a RETURNING clause.
		script += fmt.Sprintf("GRANT SELECT ON %s TO %s;\n", r.store.eventsTable(), pgx.Identifier{reader}.Sanitize())
	}
	if err := r.conn.PgConn().Exec(ctx, script).Close(); err != nil {
		return fmt.Errorf("%w: migrate in the place of %s: %w", outbox.ErrSchemaConflict, old.name, err)
	}
	return nil
}

// grantees lists the roles with a privilege on the table t.
func grantees(privilege string) string {
	return `ARRAY(SELECT DISTINCT coalesce(rolname::text, 'public') FROM aclexplode(coalesce(relacl, acldefault('r', relowner)))
		LEFT JOIN pg_roles ON pg_roles.oid = grantee WHERE privilege_type = '` + privilege + `')`
}
