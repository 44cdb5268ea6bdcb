package cli

import (
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/support/urls"
)

// The code that parses connection strings never quotes a password in its errors. This file covers a connection string
// that lands in the wrong flag or argument, where an error or the log would quote it as a name. With $SCHEMA unset,
//
//	outbox status --schema $SCHEMA --database-url=postgres://app:secret@host/shop
//
// makes the whole last word the schema's name. A missing quote can likewise turn part of a URL into an argument.

// hidden is what a message shows in place of text that may hold a password.
const hidden = "(not shown)"

// refuseMisplacedSecrets keeps a connection string from being taken for a name, a file or a topic, which are printed and logged.
func refuseMisplacedSecrets(command *cli.Command) error {
	if slices.ContainsFunc(command.Args().Slice(), urls.HoldsSecret) {
		return usagef("an argument looks like part of a connection string; put that in quotes, after its flag")
	}
	for _, flag := range slices.Concat(command.Flags, command.Root().Flags) {
		name := flag.Names()[0]
		if strings.HasSuffix(name, "-url") || name == "aggregate-id" || name == "header" || name == "last-error" {
			// These may be any text, even a URL.
			continue
		}
		if urls.IsConnectionString(command.String(name) + strings.Join(command.StringSlice(name), ",")) {
			return usagef("--%s was given a connection string with a password; check the flag and its variable", name)
		}
	}
	return nil
}

// parseErrorWriter stands in for standard error until a command's action starts. Until then the
// errors come from the library that parses the command line, which quotes whatever it cannot parse.
// The writer replaces such quoted text with hidden, unless the text consists of plain words.
type parseErrorWriter struct{ stderr io.Writer }

var (
	quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	plainText  = regexp.MustCompile(`^"[\w .,+-]*"$`)
	// unknownWord matches an error about an unknown flag or help topic. Its groups are the text up to the end of the
	// name's plain characters, the rest of the name, which may hold a password, and any closing advice to see the help.
	unknownWord = regexp.MustCompile("(?s)(not defined: [\\w-]*|No help topic for '[\\w-]*'?)(.*?)((?:; see `[\\w -]+`)?\n*)$")
)

func (w parseErrorWriter) Write(message []byte) (int, error) {
	text := quotedText.ReplaceAllStringFunc(string(message), func(quoted string) string {
		if plainText.MatchString(quoted) {
			return quoted
		}
		return hidden
	})
	if parts := unknownWord.FindStringSubmatch(text); parts != nil && parts[2] != "" {
		text = unknownWord.ReplaceAllString(text, "$1 "+hidden+"$3")
	}
	_, err := io.WriteString(w.stderr, text)
	return len(message), err
}
