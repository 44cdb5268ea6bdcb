package postgres

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// oldValue is where an old row keeps a value: in a column, or at a path inside a column of JSON. Its
// methods return SQL expressions over the old table, the one being imported, for which every
// statement of an import uses the alias o. The zero oldValue is always null.
type oldValue struct {
	// name is what reports call it, such as payload.order.id.
	name string
	// column is the table's own spelling, unquoted.
	column, columnType string
	// path is an SQL array of JSON keys, or "" for the whole column.
	path string
}

var nameSeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// foldName makes one spelling of created_at, createdAt and CreatedAt.
func foldName(name string) string { return nameSeparators.Replace(strings.ToLower(name)) }

func isOneOf(names []string, column string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return foldName(name) == foldName(column) })
}

func (old oldTable) columnNames() []string { return slices.Sorted(maps.Keys(old.types)) }

func (old oldTable) exactly(column string) oldValue {
	return oldValue{name: column, column: column, columnType: old.types[column]}
}

// column finds a column by its name in any case style. Of several, it takes the closest spelling,
// or none if two are as close.
func (old oldTable) column(name string) (_ oldValue, found bool) {
	name = strings.Trim(name, `"`)
	for _, spelling := range []func(string) string{strings.Clone, strings.ToLower, foldName} {
		alike := slices.DeleteFunc(old.columnNames(), func(column string) bool { return spelling(column) != spelling(name) })
		if len(alike) == 1 {
			return old.exactly(alike[0]), true
		}
	}
	return oldValue{}, false
}

var (
	dottedPath = regexp.MustCompile(`^(?:"[^"]+"|[^".]+)(?:\.(?:"[^"]+"|[^".]+))+$`)
	pathStep   = regexp.MustCompile(`"[^"]+"|[^".]+`)
	// literalEscapes is for E'...', which reads the same under either setting of standard_conforming_strings.
	literalEscapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)
)

// value finds a column, or else reads the name as COLUMN.KEY.KEY, where a part that has a dot is in double quotes.
func (old oldTable) value(name string) (oldValue, error) {
	value, found := old.column(name)
	if found {
		return value, nil
	}
	var steps []string
	if dottedPath.MatchString(name) {
		steps = pathStep.FindAllString(name, -1)
		value, found = old.column(steps[0])
	}
	if !found {
		return value, fmt.Errorf("outbox: %s has no column %q; it has %q, and a key inside JSON is written COLUMN.KEY",
			old.name, name, old.columnNames())
	}
	if !value.isOf("json", "jsonb", "bytea") && !value.isText() {
		return value,
			fmt.Errorf("outbox: %q looks inside %s, whose type %s cannot hold JSON", name, value.column, value.columnType)
	}
	var keys []string
	for _, step := range steps[1:] {
		value.name += "." + step
		keys = append(keys, "E'"+literalEscapes.Replace(strings.Trim(step, `"`))+"'")
	}
	value.path = "ARRAY[" + strings.Join(keys, ", ") + "]"
	return value, nil
}

func (v oldValue) exists() bool { return v.column != "" }

// isOf reports whether the value is a whole column of one of the types.
func (v oldValue) isOf(types ...string) bool {
	return v.path == "" && slices.Contains(types, v.columnType)
}

func (v oldValue) isText() bool {
	return v.path != "" || v.isOf("text", "character varying", "character")
}

func (v oldValue) isInteger() bool { return v.isOf("smallint", "integer", "bigint", "numeric") }

func (v oldValue) isTimestamp() bool {
	return v.isOf("timestamp with time zone", "timestamp without time zone")
}

// raw is the whole column, in its own type.
func (v oldValue) raw() string { return "o." + quoteName(v.column) }

func (v oldValue) text() string {
	switch {
	case !v.exists():
		return "NULL::text"
	case v.path != "":
		return "(" + v.document() + " #>> " + v.path + ")"
	case v.isOf("bytea"):
		return "convert_from(" + v.raw() + ", 'UTF8')"
	}
	return v.raw() + "::text"
}

// document is the JSON that a path looks into.
func (v oldValue) document() string {
	if v.path = ""; v.isOf("json", "jsonb") {
		return v.raw()
	}
	return "nullif(" + v.text() + ", '')::json"
}

// jsonText is the value as the text of a JSON payload, so a string inside JSON keeps its quotes.
func (v oldValue) jsonText() string {
	if v.path != "" {
		return "(" + v.document() + " #> " + v.path + ")::text"
	}
	return v.text()
}

func (v oldValue) bytes() string {
	if v.isOf("bytea") {
		return v.raw()
	}
	return "convert_to(" + v.text() + ", 'UTF8')"
}

// hexOfText matches the hex of UTF-8 without control characters.
const hexOfText = `^([2-7].|[cd].[89ab].|e.([89ab].){2}|f[0-4]([89ab].){3})*$`

// keyText is the value as the text of an aggregate id. A bytea of sixteen bytes that are not text is read as a UUID.
func (v oldValue) keyText() string {
	if !v.isOf("bytea") {
		return v.text()
	}
	return fmt.Sprintf(`CASE WHEN length(%s) = 16 AND encode(%[1]s, 'hex') !~ '%s'
		THEN encode(%[1]s, 'hex')::uuid::text ELSE %[3]s END`, v.raw(), hexOfText, v.text())
}

// idText is the value as the text of an event id. A bytea of sixteen bytes is read as a UUID, and
// other bytes that are not text are written in hex.
func (v oldValue) idText() string {
	if !v.isOf("bytea") {
		return v.text()
	}
	return fmt.Sprintf(`CASE WHEN length(%s) = 16 THEN encode(%[1]s, 'hex')::uuid::text
		WHEN encode(%[1]s, 'hex') ~ '%s' THEN %s ELSE encode(%[1]s, 'hex') END`, v.raw(), hexOfText, v.text())
}

// uuid is the UUID that an id spells, with or without hyphens, braces or urn:uuid:, or else null.
func (v oldValue) uuid() string {
	if v.isOf("uuid") {
		return v.raw()
	}
	const pattern = `^ *(?:urn:uuid:|[{"])?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})[}"]? *$`
	return "substring(lower(" + v.idText() + ") FROM '" + pattern + "')::uuid"
}

const (
	numberPattern = `^-?[0-9]+([.][0-9]+)?([eE][+-]?[0-9]+)?$`
	// timePattern matches ISO 8601, and a date whose month is a word.
	timePattern = `^[0-9]{4}-[0-9]{2}-[0-9]{2}|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* .*[0-9]{4}`
)

// time reads a timestamp, a number, or text in an unambiguous form, which 01/02/2026 is not. Anything else raises an error.
//
// A number's unit follows from its size. It must fall in the years 2000 to 2099, for which the ranges of Unix
// seconds, milliseconds, microseconds and nanoseconds, and of .NET's ticks, do not overlap.
func (v oldValue) time() string {
	if !v.exists() {
		return "NULL::timestamptz"
	}
	if v.isTimestamp() || v.isOf("date") {
		return v.raw() + "::timestamptz"
	}
	// The last cast exists to raise the error. It mentions t, since PostgreSQL would evaluate a constant
	// cast while it plans, and so fail even if every row is valid.
	return fmt.Sprintf(`(SELECT CASE
			WHEN t ~ '%s' THEN regexp_replace(t, '[[].*[]]$', '')::timestamptz
			WHEN t <> '' THEN coalesce((
				SELECT to_timestamp(seconds) FROM (SELECT CASE WHEN t ~ '%s' THEN t::numeric END) AS number(n),
					unnest(ARRAY[n, n / 1e3, n / 1e6, n / 1e9, n / 1e7 - 62135596800]) AS seconds
				WHERE seconds >= 946684800 AND seconds < 4102444800),
				('neither ISO 8601 nor a Unix time' || left(t, 0))::timestamptz) END
		FROM btrim(%s) AS t)`, timePattern, numberPattern, v.text())
}

// sortKey is one or more expressions to order by. Text that spells a number or a time sorts as that, so 9 comes before 10.
func (v oldValue) sortKey() string {
	if !v.isText() {
		return v.raw()
	}
	return fmt.Sprintf(`CASE WHEN %s ~ '%s' THEN %[1]s::numeric WHEN %[1]s ~ '%[3]s' THEN extract(epoch FROM %s) END,
		%[1]s COLLATE "C"`, v.text(), numberPattern, timePattern, v.time())
}
