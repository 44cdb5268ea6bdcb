package driver

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Config is the part of a store.Config that a driver needs. Package store has checked it, and filled in its defaults.
type Config struct {
	// Schema is empty if the connection decides where the tables are. TablePrefix needs no quoting.
	Schema, TablePrefix string
	MaxPayloadBytes     int
	// LockKeys makes each enqueue lock its aggregate ids until the transaction ends.
	LockKeys bool
}

// defaultTablePrefix repeats the released constant of package store, which this package cannot import.
const defaultTablePrefix = "outbox_"

var tablePrefixPattern = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,31}$`)

// ResolveNames checks a schema's name and a table prefix, and fills in the default prefix. The result has only those
// two fields, which is all that the SQL of migrations and grants needs.
func ResolveNames(schema, tablePrefix string) (Config, error) {
	names := Config{Schema: schema, TablePrefix: cmp.Or(tablePrefix, defaultTablePrefix)}
	const maxIdentifierBytes = 63
	switch {
	case !tablePrefixPattern.MatchString(names.TablePrefix):
		return names, fmt.Errorf("outbox: table prefix %q must be up to 32 lower-case letters, digits and underscores, "+
			"and not start with a digit", tablePrefix)
	case len(schema) > maxIdentifierBytes || !utf8.ValidString(schema) || strings.ContainsFunc(schema, unicode.IsControl):
		return names, fmt.Errorf("outbox: schema %q must be up to %d bytes of UTF-8 without control characters",
			schema, maxIdentifierBytes)
	}
	return names, nil
}
