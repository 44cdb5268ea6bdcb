package mysql

import (
	"regexp"
	"strconv"

	"github.com/outbox/outbox/internal/sqlstore"
)

// The server's error numbers that need handling of their own.
const (
	errLockWaitTimeout = 1205
	errNoSuchSavepoint = 1305
	errTriggerExists   = 1359
	// errNeedsSuper refuses a trigger to an ordinary account while the binary log is on.
	errNeedsSuper = 1419
)

var failures = map[int]sqlstore.Failure{
	1062: sqlstore.DuplicateKey,
	1213: sqlstore.Deadlock,
	1049: sqlstore.MissingTable, 1146: sqlstore.MissingTable,
	1054: sqlstore.MissingColumn,
	1449: sqlstore.TriggerOwnerGone,
	1044: sqlstore.Denied, 1142: sqlstore.Denied, 1143: sqlstore.Denied, 1227: sqlstore.Denied,
	1290: sqlstore.ReadOnly, 1792: sqlstore.ReadOnly, 1836: sqlstore.ReadOnly,
	// With these the server hangs up: it is shutting down, the packet was too large, or the connection was killed or idle.
	1053: sqlstore.NoAnswer, 1153: sqlstore.NoAnswer, 1927: sqlstore.NoAnswer, 4031: sqlstore.NoAnswer,
	0: sqlstore.NoAnswer,
}

// serverError matches the text of go-sql-driver/mysql's errors, as in "Error 1213 (40001): Deadlock found".
// Naming their type would link that client into every program that uses GORM with the outbox.
var serverError = regexp.MustCompile(`\bError (\d{4})(?: \(\w{5}\))?: `)

// ErrorNumber returns the number of an error from the server, or 0 for any other error and for nil.
func ErrorNumber(err error) int {
	if err == nil {
		return 0
	}
	match := serverError.FindStringSubmatch(err.Error())
	if match == nil {
		return 0
	}
	number, _ := strconv.Atoi(match[1]) // It has only digits.
	return number
}

func (engine) Classify(err error) sqlstore.Failure {
	if failure, isKnown := failures[ErrorNumber(err)]; isKnown {
		return failure
	}
	return sqlstore.Refused
}
