package sqlstore

import (
	"database/sql"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// This file writes values as SQL, and reads times and text back.

// List joins the SQL of some values, for IN or VALUES. An empty list gives NULL, which nothing equals.
func List[T any](values []T, literal func(T) string) string {
	if len(values) == 0 {
		return "NULL"
	}
	var list strings.Builder
	for i, value := range values {
		if i > 0 {
			list.WriteByte(',')
		}
		list.WriteString(literal(value))
	}
	return list.String()
}

// Number returns an integer as SQL, which is also its JSON.
func Number(value int64) string { return strconv.FormatInt(value, 10) }

func numbers(values []int64) string { return List(values, Number) }

func idLiteral(id uuid.UUID) string { return "'" + id.String() + "'" }

func idList(ids []uuid.UUID) string { return List(ids, idLiteral) }

// Text returns any text as SQL. Hexadecimal means the same under every character set and SQL mode, and cannot end the literal.
func (s Syntax) Text(text string) string {
	return fmt.Sprintf(s.FromHex, hex.EncodeToString([]byte(text)))
}

func (s Syntax) texts(texts []string) string { return List(texts, s.Text) }

// inShards returns a condition that a row's aggregate_id is in one of the shards.
func (s Syntax) inShards(shards driver.Shards) string {
	if shards.Len() == driver.ShardCount {
		return "TRUE"
	}
	var listed []int64
	for shard := range shards.All() {
		listed = append(listed, int64(shard))
	}
	return s.Shard + " IN (" + numbers(listed) + ")"
}

// never is later than every time that the tables accept.
const never = "'9999-12-31 23:59:59'"

var (
	earliestTime = time.Time{}
	latestTime   = time.Date(9999, time.December, 31, 23, 0, 0, 0, time.UTC)
)

// TimeLiteral returns a time as SQL, in a form that sorts as text.
func TimeLiteral(at time.Time) string {
	if at.Before(earliestTime) {
		at = earliestTime
	} else if at.After(latestTime) {
		at = latestTime
	}
	return at.UTC().Format("'2006-01-02 15:04:05.000000'")
}

// asText selects a time for [timeInto]. A client would otherwise parse it, or not, in a zone of the application's choosing.
func asText(time string) string { return "CAST(" + time + " AS CHAR)" }

func (d *Driver) now() string { return d.engine.Clock()(0) }

// scanner is an [sql.Scanner] for a column of text or bytes. Its argument is nil for NULL, and is not its to keep.
type scanner func(column []byte)

func (s scanner) Scan(value any) error {
	switch typed := value.(type) {
	case nil:
		s(nil)
	case []byte:
		s(typed)
	case string:
		s([]byte(typed))
	default:
		return fmt.Errorf("outbox: a column has a %T in the place of text", value)
	}
	return nil
}

// timeInto scans a column from [asText]. NULL gives the zero time. So does a date such as 2026-00-00, which
// a lax MySQL stores, and which must not keep the rows behind it from being read.
func timeInto(target *time.Time) sql.Scanner {
	return scanner(func(column []byte) {
		*target = time.Time{}
		if len(column) > 0 {
			*target, _ = time.Parse(time.DateTime, string(column))
		}
	})
}

// textInto scans a column in which NULL stands for "".
func textInto(target *string) sql.Scanner {
	return scanner(func(column []byte) { *target = string(column) })
}

// orNull is the argument for a column in which NULL stands for "".
func orNull(text string) sql.NullString { return sql.NullString{String: text, Valid: text != ""} }
