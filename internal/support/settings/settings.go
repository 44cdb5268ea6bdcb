// Package settings checks the fields of configurations, with errors that name them.
package settings

import (
	"fmt"
	"regexp"
	"time"
)

// AtLeast returns an error if a value is too low.
func AtLeast[T int | int64 | time.Duration](field string, value, least T) error {
	if value < least {
		return fmt.Errorf("outbox: %s is %v; use %v or more", field, value, least)
	}
	return nil
}

var consumerPattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,99}$`)

// Consumer returns an error unless a name suits every broker and the inbox.
func Consumer(name string) error {
	if !consumerPattern.MatchString(name) {
		return fmt.Errorf("outbox: the consumer's name %q must be 1 to 100 letters, digits, '.', '_' and '-', and start with a letter or digit", name)
	}
	return nil
}
