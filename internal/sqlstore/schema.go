package sqlstore

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/outbox/outbox"
)

// Migrations are the scripts that build the tables. They come from the packages under store, in
// whose folders users' migration tools find them.
type Migrations struct {
	// Files has the scripts in the folder "migrations". Each name starts with the version that it leads to, as in 002_core.sql.
	Files fs.FS
	// Latest is the version that this release needs.
	Latest int
}

// SQL returns the script that takes the tables from a version to the latest. Version 0 has no tables.
func (m Migrations) SQL(tablePrefix string, fromVersion int) (string, error) {
	files, err := fs.Glob(m.Files, "migrations/*.sql")
	if err != nil {
		return "", err
	}
	var script strings.Builder
	versions := []int{0}
	for _, file := range files {
		number, _, _ := strings.Cut(path.Base(file), "_")
		version, err := strconv.Atoi(number)
		if err != nil {
			return "", err
		}
		body, err := fs.ReadFile(m.Files, file)
		if err != nil {
			return "", err
		}
		if versions = append(versions, version); version > fromVersion {
			fmt.Fprintf(&script, "-- outbox schema version %d\n\n%s", version, body)
		}
	}
	if !slices.Contains(versions, fromVersion) {
		return "", fmt.Errorf("outbox: this database has no schema version %d; use one of %v", fromVersion, versions)
	}
	return Names(tablePrefix).Replace(script.String()), nil
}

// Markers maps each of the outbox's tables and views, without its prefix, to a column that somebody
// else's table of that name is unlikely to have.
var Markers = map[string]string{
	"events": "replay_of", "scheduled": "payload_binary", "history": "payload_binary", "log": "payload_binary",
	"holds": "due_at", "relays": "shards", "receipts": "written_at", "gates": "slot", "key_locks": "slot",
	"inbox": "received_at", "parked": "holds_key", "subscriptions": "park_id", "in_hand": "suspicion",
	"schema": "outbox_version",
}

// Version returns the version of the tables, which is 0 if no migration has ended. It returns an error for a state that
// no migration can mend: a schema that is too new, or a name that somebody else's table has taken.
func (d *Driver) Version(ctx context.Context, c Conn) (version int, _ error) {
	if err := d.engine.CheckConnection(ctx, c); err != nil {
		return 0, err
	}
	var compatibleFrom int
	_, err := c.One(ctx, "SELECT outbox_version, compatible_from FROM outbox_schema", &version, &compatibleFrom)
	switch {
	case err != nil && d.engine.Classify(err) == MissingTable:
		return 0, d.checkNamesAreFree(ctx, c)
	case compatibleFrom > d.migrations.Latest:
		return 0, fmt.Errorf("%w: it is at version %d and this release knows only %d; upgrade this program",
			outbox.ErrSchemaTooNew, version, d.migrations.Latest)
	}
	return version, err
}

// checkNamesAreFree accepts the outbox's own tables, which a migration that was cut short may have left.
func (d *Driver) checkNamesAreFree(ctx context.Context, c Conn) error {
	for _, name := range slices.Sorted(maps.Keys(Markers)) {
		columns, err := d.engine.Columns(ctx, c, name)
		if err != nil {
			return err
		}
		if len(columns) > 0 && !slices.Contains(columns, Markers[name]) {
			return fmt.Errorf("%w: %s was not made by this outbox; %s",
				outbox.ErrSchemaConflict, c.Name("outbox_"+name), conflictCure)
		}
	}
	return nil
}

// CheckSchema reads the version that the last migration recorded.
func (d *Driver) CheckSchema(ctx context.Context) error {
	return d.Use(ctx, func(c Conn) error {
		switch version, err := d.Version(ctx, c); {
		case err != nil || version >= d.migrations.Latest:
			return err
		case version == 0:
			return fmt.Errorf("%w: there is no %s; check the database and the table prefix, or %s",
				outbox.ErrSchemaMissing, c.Name("outbox_schema"), migrateCure)
		default:
			return fmt.Errorf("%w: it is at version %d and this release needs %d; %s",
				outbox.ErrSchemaMissing, version, d.migrations.Latest, migrateCure)
		}
	})
}

// MissingMigrations returns the script that the tables need, or "" if they are up to date.
func (d *Driver) MissingMigrations(ctx context.Context, c Conn) (string, error) {
	version, err := d.Version(ctx, c)
	if err != nil || version >= d.migrations.Latest {
		return "", err
	}
	return d.migrations.SQL(d.config.TablePrefix, version)
}
