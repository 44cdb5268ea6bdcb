package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v3"
)

// withDatabaseReminder wraps a printer whose text may offer `outbox` commands to paste. Those leave out --database-url,
// which holds a password. If the flag has overridden its variable, a pasted `outbox dead discard` would act on the
// variable's database, so the text then ends with a reminder.
func withDatabaseReminder[T any](command *cli.Command, asText func(io.Writer, T) error) func(io.Writer, T) error {
	source := variable("database-url")
	inVariable, _ := source.Lookup()
	if inVariable = strings.TrimSpace(inVariable); inVariable == "" || inVariable == command.String("database-url") {
		return asText
	}
	return func(out io.Writer, result T) error {
		var text strings.Builder
		if err := asText(io.MultiWriter(out, &text), result); err != nil || !strings.Contains(text.String(), "`outbox ") {
			return err
		}
		_, err := fmt.Fprintln(out, "\nGive these commands the same --database-url, or they will use OUTBOX_DATABASE_URL.")
		return err
	}
}
