package doctor

import (
	"regexp"
	"strings"

	"github.com/outbox/outbox/store"
)

// This file words the `outbox` commands that findings offer as cures, for an operator to paste into a shell.

// deadLetterCure says how to list, retry and discard the dead letters that the given command-line
// flags select. A dead letter is an event that has failed for good and waits for an operator.
func deadLetterCure(flags string) string {
	return "see `outbox dead list " + flags + "`; " +
		"mend the cause and run `outbox dead retry " + flags + "`, " +
		"or give up with `outbox dead discard " + flags + "`"
}

// topicFlags returns the flags that select a topic. They include the outbox's schema and table
// prefix unless those are the defaults, so that a pasted command cannot act on another outbox.
func topicFlags(config store.Config, topic string) string {
	flags := "--topic " + shellWord(topic)
	if config.Schema != "" {
		flags += " --schema " + shellWord(config.Schema)
	}
	if config.TablePrefix != store.DefaultTablePrefix {
		flags += " --table-prefix " + config.TablePrefix
	}
	return flags
}

var plainWord = regexp.MustCompile(`^\w[\w.:-]*$`)

// shellWord returns text as a single word for a POSIX shell, in quotes if it needs them.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
