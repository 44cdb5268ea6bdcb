package cli

import (
	"os"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/common/model"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

func filterFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("id", "event `ID`; repeat it or separate by commas for several"),
		topicFilterFlag(),
		exactFlag("event-type", "event `TYPE`"),
		exactFlag("aggregate-id", "aggregate `ID`"),
		stringFlag("since", "", "enqueued at or after `TIME`: 2026-01-31T09:00:00+09:00, a UTC date, or an age such as 90m"),
		stringFlag("until", "", "enqueued before `TIME`"),
		stringFlag("published-since", "", "published or discarded at or after `TIME`, whenever enqueued"),
		stringFlag("older-than", "", "enqueued at least `AGE` ago, such as 12h or 7d"),
	}
}

func topicFilterFlag() cli.Flag {
	return exactFlag("topic", "`TOPIC`, without the relay's prefix; for parked messages, as the consumer subscribes to it")
}

// refuseEmpty refuses a flag that selects events and is set but empty, since it would match every event. In a
// script, --topic "$TOPIC" with the variable unset would otherwise change more events than were meant.
func refuseEmpty(command *cli.Command, selectors ...string) error {
	for _, name := range selectors {
		if command.IsSet(name) && command.String(name) == "" {
			return usagef("--%s is empty; give it a value or leave it out", name)
		}
	}
	return nil
}

// filterAndConsumerFlags are for the commands that can also select the messages that a consumer has parked,
// which means set aside in its database because they, or earlier messages of their keys, have failed.
func filterAndConsumerFlags() []cli.Flag {
	return append(filterFlags(),
		exactFlag("last-error", "the exact `TEXT` of the last error"),
		stringFlag("consumer", "", "turn from the outbox's events to those that consumer `NAME` has parked; '*' is any"))
}

// parseFilter reads the flags that select events. The command's arguments are further event ids.
func parseFilter(command *cli.Command) (filter store.Filter, err error) {
	err = refuseEmpty(command, "consumer", "topic", "event-type", "aggregate-id", "schedule-name", "last-error",
		"since", "until", "published-since", "older-than")
	if err != nil {
		return filter, err
	}
	// The environment variable of --id is checked directly, since for a list flag IsSet is false if the variable is empty.
	if value, set := os.LookupEnv("OUTBOX_ID"); set && value == "" {
		return filter, usagef("OUTBOX_ID is empty; give it a value or unset it")
	}
	filter = store.Filter{
		Consumer:     command.String("consumer"),
		Topic:        command.String("topic"),
		Type:         command.String("event-type"),
		AggregateID:  command.String("aggregate-id"),
		ScheduleName: command.String("schedule-name"),
		LastError:    command.String("last-error"),
	}
	for _, text := range append(command.StringSlice("id"), command.Args().Slice()...) {
		id, err := uuid.Parse(strings.TrimSpace(text))
		if err != nil && strings.Contains(command.FullName(), " scheduled ") {
			return filter, usagef("an event's id must be a UUID; to select one by its name, write --schedule-name NAME")
		} else if err != nil {
			return filter, usagef("an event's id must be a UUID, as `outbox events` shows it: %w", err)
		}
		filter.IDs = append(filter.IDs, id)
	}
	if filter.Since, err = parseTime(command, "since"); err != nil {
		return filter, err
	}
	if filter.Until, err = parseTime(command, "until"); err != nil {
		return filter, err
	}
	if filter.PublishedSince, err = parseTime(command, "published-since"); err != nil {
		return filter, err
	}
	if command.IsSet("older-than") {
		filter.OlderThan, err = parseAge("older-than", command.String("older-than"))
	}
	return filter, err
}

// requireSelection is parseFilter for a command that changes events. It refuses a filter that
// would match everything, unless --all says that this is meant.
func requireSelection(command *cli.Command) (store.Filter, error) {
	filter, err := parseFilter(command)
	filter.All = command.Bool("all")
	narrowed := filter
	narrowed.Consumer = "" // --consumer says whose events to look at, not which of them, so it is not enough alone.
	if err == nil && narrowed.IsZero() {
		err = usagef("say which events, by id or with --topic, --event-type, --aggregate-id or a time; or pass --all")
	}
	return filter, err
}

// parseAge reads a positive duration that may be in days or weeks, such as 7d. Its errors name the flag.
func parseAge(flag, text string) (time.Duration, error) {
	age, err := model.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err == nil && age == 0 {
		return 0, usagef("--%s %q must be longer than zero; the shortest age is 1ms", flag, text)
	}
	if err != nil {
		return 0, usagef("--%s %q is not an age; write a whole number and a unit, such as 90s, 30m, 12h, 7d or 1h30m",
			flag, text)
	}
	return time.Duration(age), nil
}

// timeLayouts cover what psql and `date --rfc-3339` print. A time of day must have its zone.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", time.DateOnly,
}

// parseTime reads a flag that holds a time, or an age that counts back from now. It returns the zero time for an empty flag.
func parseTime(command *cli.Command, flag string) (time.Time, error) {
	text := command.String(flag)
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := parseAge(flag, text); err == nil {
		return time.Now().Add(-age), nil
	}
	for _, layout := range timeLayouts {
		// A program that prints an unset time gives the year 1, which is refused, since a filter takes it for no limit at all.
		if at, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil && at.Year() > 1 {
			return at, nil
		}
	}
	return time.Time{}, usagef("--%s %q is not a time with a zone; "+
		"write 2026-01-31T09:00:00Z, 2026-01-31T18:00:00+09:00, 2026-01-31 (UTC) or an age such as 2h", flag, text)
}
