package health

import (
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/outbox/outbox/store"
)

// This file words the `outbox` commands that are offered as cures, for an operator to paste into a shell.

// DeadLetterCure says how to list, retry and discard the dead letters that the given command-line
// flags select. A dead letter is an event that has failed for good and waits for an operator.
func DeadLetterCure(flags string) string {
	return "see `outbox dead list " + flags + "`; " +
		"mend the cause and run `outbox dead retry " + flags + "`, " +
		"or give up with `outbox dead discard " + flags + "`"
}

// TopicFlags returns the flags that select a topic of an outbox.
func TopicFlags(config store.Config, topic string) string {
	return "--topic " + shellWord(topic) + outboxFlags(config)
}

// ConsumerFlags returns the flags that select what a consumer has of a topic.
func ConsumerFlags(config store.Config, consumer, topic string) string {
	return "--consumer " + shellWord(consumer) + " " + TopicFlags(config, topic)
}

// MessageFlags returns the flags that select one of a consumer's messages.
func MessageFlags(config store.Config, consumer string, id uuid.UUID) string {
	return "--consumer " + shellWord(consumer) + " --id " + id.String() + outboxFlags(config)
}

// outboxFlags returns an outbox's schema and table prefix unless those are the defaults,
// so that a pasted command cannot act on another outbox.
func outboxFlags(config store.Config) (flags string) {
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
