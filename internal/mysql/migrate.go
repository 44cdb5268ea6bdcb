package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// MigrationSQL returns the script that takes the tables from a version to the latest.
func MigrationSQL(config driver.Config, migrations sqlstore.Migrations, fromVersion int) (string, error) {
	script, err := migrations.SQL(config.TablePrefix, fromVersion)
	if err != nil || script == "" || config.Schema == "" {
		return script, err
	}
	return fmt.Sprintf("CREATE DATABASE IF NOT EXISTS %s;\nUSE %[1]s;\n\n%s", quoteName(config.Schema), script), nil
}

// lockWaitSeconds bounds DDL's wait for an open transaction, since every writer queues behind DDL that waits.
const lockWaitSeconds = 5

// Migrate runs the missing migrations. DDL commits statement by statement, so each is safe to repeat, and the version is recorded
// after the tables. If there are none it takes no lock, and only creates the trigger, if that is missing and the account may.
func (d *Driver) Migrate(ctx context.Context) error {
	return d.Use(ctx, func(c sqlstore.Conn) error {
		script, err := d.MissingMigrations(ctx, c)
		if err != nil {
			return err
		}
		if script == "" {
			if isGated, err := d.engine.hasTrigger(ctx, c); err != nil || isGated {
				return err
			}
		}
		defer c.Discard() // That gives up the lock, and undoes USE and SET.
		if script != "" {
			if script, err = d.awaitTurn(ctx, c); err != nil {
				return err
			}
		}
		return d.run(ctx, c, script)
	})
}

// awaitTurn waits for any other process that is migrating, and returns the script that is still needed then.
func (d *Driver) awaitTurn(ctx context.Context, c sqlstore.Conn) (string, error) {
	// A lock's name is the whole server's, and has at most 64 characters.
	lock := fmt.Sprintf("SELECT COALESCE(GET_LOCK(CONCAT('outbox migration ', CRC32(%s)), 600), 0)", d.engine.schema())
	if isLocked, err := sqlstore.Value[bool](ctx, c, lock); err != nil {
		return "", err
	} else if !isLocked {
		return "", errors.New("outbox: another migration has not ended in ten minutes; SHOW PROCESSLIST shows what it waits for")
	}
	return d.MissingMigrations(ctx, c)
}

// run runs a script, which may be empty, and then creates the trigger.
func (d *Driver) run(ctx context.Context, c sqlstore.Conn, script string) error {
	if err := d.enterSchema(ctx, c); err != nil {
		return err
	}
	c = c.Verbatim()
	if err := c.Exec(ctx, fmt.Sprint("SET SESSION lock_wait_timeout = ", lockWaitSeconds)); err != nil {
		return err
	}
	for _, statement := range statementsOf(script) {
		if isTrigger(statement) {
			continue
		}
		if err := c.Exec(ctx, statement); err != nil {
			return fmt.Errorf("outbox: migrate; the steps so far are done, and are safe to repeat: %w", err)
		}
	}
	return d.createTrigger(ctx, c)
}

func (d *Driver) enterSchema(ctx context.Context, c sqlstore.Conn) error {
	if d.engine.config.Schema == "" {
		return nil
	}
	name := quoteName(d.engine.config.Schema)
	err := c.Verbatim().Exec(ctx, "USE "+name)
	if err != nil && d.engine.Classify(err) == sqlstore.MissingTable {
		return c.Verbatim().Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+name, "USE "+name)
	}
	return err
}

// createTrigger does without the trigger if it cannot be had now. Relays and the doctor say so.
func (d *Driver) createTrigger(ctx context.Context, c sqlstore.Conn) error {
	whole, err := d.migrations.SQL(d.engine.config.TablePrefix, 0)
	if err != nil {
		return err
	}
	statements := statementsOf(whole)
	err = c.Exec(ctx, statements[slices.IndexFunc(statements, isTrigger)])
	if err == nil || slices.Contains([]int{errTriggerExists, errNeedsSuper, errLockWaitTimeout}, ErrorNumber(err)) {
		return nil
	}
	if failure := d.engine.Classify(err); failure == sqlstore.Denied || failure == sqlstore.ReadOnly {
		return nil
	}
	return fmt.Errorf("outbox: create the trigger: %w", err)
}

func isTrigger(statement string) bool { return strings.Contains(statement, "\nCREATE TRIGGER ") }

// statementsOf splits a script, since the Go client by default takes one statement at a time.
func statementsOf(script string) []string {
	statements := strings.Split(script, ";\n")
	return statements[:len(statements)-1]
}
