// Package settings validates the fields of configuration structs, with errors that name the field and say what it
// takes.
package settings

import (
	"fmt"
	"regexp"
	"time"
)

// AtLeast returns an error that names the field if value is less than least.
func AtLeast[T int | int64 | time.Duration](field string, value, least T) error {
	if value < least {
		return fmt.Errorf("outbox: %s is %v; use %v or more", field, value, least)
	}
	return nil
}

var consumerPattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,99}$`)

// Consumer returns an error unless name is a valid name for a consumer. One rule serves every broker and package inbox,
// which records what each consumer has handled, so a name that works in one place works in all.
func Consumer(name string) error {
	if !consumerPattern.MatchString(name) {
		return fmt.Errorf("outbox: the consumer's name %q must be 1 to 100 letters, digits, '.', '_' and '-', "+
			"and start with a letter or digit", name)
	}
	return nil
}

// Within returns an error if a value is too low or too high.
func Within(field string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("outbox: %s is %d; use %d to %d", field, value, least, most)
	}
	return nil
}
