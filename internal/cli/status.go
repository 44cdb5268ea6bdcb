package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v3"
	"golang.org/x/term"

	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/store"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show each topic's backlog, rate, lag and troubles, the consumers and the live relays",
		Description: `A ~ marks a backlog that was sampled, not counted. Rates and lags cover the last minute.
With --broker-url, the text also has the lag of consumers that have stopped.

Examples:
  outbox status --watch
  outbox status --schemas 'tenant_*'
  outbox status --json | jq '[.topics[].pending] | add'`,
		Flags: []cli.Flag{
			boolFlag("watch", "refresh until stopped; with --json, print a line each time"),
			durationFlag("interval", 2*time.Second, "pause between refreshes"),
			brokerURLFlag(), schemasFlag(), jsonFlag(),
		},
		Action: withStore(func(ctx context.Context, command *cli.Command, events *store.Store) error {
			if hasTenants(command) {
				return showTenantsStatus(ctx, command, events)
			}
			broker, closeBroker := openLagBrokerOrWarn(command)
			defer closeBroker()
			return showOrWatch(ctx, command, printStatus, func() (view statusView, err error) {
				view.config = events.Config()
				if view.Status, err = events.Status(ctx); err == nil && !command.Bool("json") {
					view.lagError = health.AskAboutMissed(ctx, broker, view.Subscriptions)
				}
				return view, err
			})
		}),
	}
}

// statusView is a status, with what else its text needs. Its JSON form is that of the status.
type statusView struct {
	store.Status
	config store.Config
	// lagError is why the broker did not tell the lag of a consumer that has stopped.
	lagError error
}

// showOrWatch prints a status and, with --watch, a fresh one at each interval until ctx ends. It then reports
// a failure to read the status and carries on, since a watch is most wanted during an outage.
func showOrWatch[T any](
	ctx context.Context, command *cli.Command, asText func(io.Writer, T) error, read func() (T, error),
) error {
	status, err := read()
	if err != nil {
		return err
	}
	asText = withDatabaseReminder(command, asText)
	if !command.Bool("watch") {
		return report(command, status, asText)
	}
	for failure := error(nil); ctx.Err() == nil; status, failure = read() {
		if failure != nil {
			fmt.Fprintln(command.Root().ErrWriter, "outbox: "+printable(failure.Error()))
		} else if err := printRefresh(command, status, asText); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(command.Duration("interval")):
		}
	}
	return nil
}

// printRefresh prints one status of a watch in a single write, so that a terminal does not flicker.
func printRefresh[T any](command *cli.Command, status T, asText func(io.Writer, T) error) error {
	out := command.Root().Writer
	if command.Bool("json") {
		return writeJSON(out, status, "")
	}
	var frame bytes.Buffer
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		const clearScreen = "\x1b[H\x1b[2J"
		frame.WriteString(clearScreen)
	}
	fmt.Fprintf(&frame, "%s\n\n", time.Now().UTC().Format(time.RFC3339))
	if err := asText(&frame, status); err != nil {
		return err
	}
	frame.WriteString("\n")
	_, err := frame.WriteTo(out)
	return err
}

func printStatus(out io.Writer, status statusView) error {
	if len(status.Topics) == 0 {
		fmt.Fprintln(out, "Nothing is pending.")
	} else if err := table(out, topicHeading, status.Topics, topicCells); err != nil {
		return err
	}
	printNotes(out, append(scheduledNotes(status.Scheduled), troubles(status.Status)...))
	if len(status.Retries) > 0 {
		if err := table(out, "\nRETRIED MOST,TOPIC,EVENTS,FAILED ATTEMPTS", status.Retries, func(r store.RetryStatus) []any {
			return []any{r.Type, r.Topic, r.Events, r.Attempts}
		}); err != nil {
			return err
		}
	}
	if err := printSubscriptions(out, status); err != nil {
		return err
	}
	if len(status.Consumers) > 0 {
		if err := table(out, "\nCONSUMER,TOPIC,DEAD,WAITING,ERROR", status.Consumers, func(c store.ConsumerStatus) []any {
			return []any{c.Consumer, c.Topic, c.Dead, c.Waiting, firstLine(c.LastError)}
		}); err != nil {
			return err
		}
	}
	if len(status.Slots) > 0 {
		if err := table(out, "\nSLOT,BEING READ,WAL HELD", status.Slots, func(s store.SlotStatus) []any {
			return []any{s.Name, s.Active, fmt.Sprintf("%.1f MiB", float64(s.LagBytes)/units.MiB)}
		}); err != nil {
			return err
		}
	}
	return printRelays(out, status.Status)
}

func printSubscriptions(out io.Writer, status statusView) error {
	if len(status.Subscriptions) == 0 {
		return nil
	}
	var notes []string
	const heading = "\nCONSUMER,TOPIC,STATE,PROCESSES,LAG,LAST PROGRESS"
	err := table(out, heading, status.Subscriptions, func(s store.SubscriptionStatus) []any {
		state := health.Judge(s, health.DefaultLateAfter)
		notes = append(notes, consumerTrouble(s, state, status.config)...)
		return []any{s.Consumer, s.Topic, state, s.Processes, lagCell(s.LagMessages), ago(s.LastProgressAt)}
	})
	if status.lagError != nil {
		notes = append(notes, "The broker did not tell the lag of a consumer that has stopped: "+status.lagError.Error())
	}
	printNotes(out, notes)
	return err
}

func printRelays(out io.Writer, status store.Status) (err error) {
	switch {
	case len(status.Relays) > 0:
		return table(out, "\nRELAY,SHARDS,SOURCE,STARTED,OWNS,MIRRORS", status.Relays, func(r store.RelayStatus) []any {
			started := r.StartedAt.Format(time.RFC3339)
			return []any{r.Name, len(r.Shards), r.Source, started, ranges(r.Shards), mirrorsCell(r.Mirrors)}
		})
	case status.Debezium:
		_, err = fmt.Fprintln(out, "\nThe outbox is set up for Debezium. Events count as pending until its slot has passed them.")
	default:
		_, err = fmt.Fprintln(out, "\nNo relay is running, so nothing is being published. Start one with `outbox relay`.")
	}
	return err
}

// mirrorsCell says what a relay mirrors, as in "order to old+new; * but audit to old+new".
func mirrorsCell(mirrors []store.MirrorStatus) string {
	if mirrors == nil {
		return "?"
	}
	var described []string
	for _, mirror := range mirrors {
		topics := mirror.Topic
		if len(mirror.Except) > 0 {
			topics += " but " + strings.Join(mirror.Except, ", ")
		}
		described = append(described, topics+" to "+strings.Join(mirror.Brokers, "+"))
	}
	return cmp.Or(strings.Join(described, "; "), "nothing")
}

const topicHeading = "TOPIC,PENDING,OLDEST,PER SECOND,LAG P50,P95,P99,DEAD,HELD KEYS"

func topicCells(t store.TopicStatus) []any {
	return []any{
		t.Topic, countCell(t.Pending, t.Estimated), seconds(t.OldestAgeSeconds), fmt.Sprintf("%.1f", t.PerSecond),
		seconds(t.LagP50Seconds), seconds(t.LagP95Seconds), seconds(t.LagP99Seconds), t.Dead, t.HeldKeys,
	}
}

// troubles returns a sentence for each thing that keeps events from being published, or slows them.
func troubles(status store.Status) (notes []string) {
	for _, relay := range status.Relays {
		if relay.BrokerError != "" {
			notes = append(notes, fmt.Sprintf("Relay %s cannot publish: %s", relay.Name, relay.BrokerError))
		}
		if relay.ThrottledBecause != "" {
			notes = append(notes, fmt.Sprintf("Relay %s is slowed down by its broker: %s", relay.Name, relay.ThrottledBecause))
		}
		if relay.OffWALBecause != "" {
			notes = append(notes, fmt.Sprintf("Relay %s reads the table, not the WAL: %s", relay.Name, relay.OffWALBecause))
		}
		if relay.DatabaseError != "" {
			notes = append(notes, fmt.Sprintf("Relay %s cannot use the tables: %s", relay.Name, relay.DatabaseError))
		}
	}
	for _, topic := range status.Topics {
		if topic.PausedBecause != "" {
			notes = append(notes, fmt.Sprintf("%s is paused: %s", topic.Topic, topic.PausedBecause))
		}
		if topic.LastError != "" {
			notes = append(notes, fmt.Sprintf("%s has failing events: %s", topic.Topic, topic.LastError))
		}
	}
	if len(status.Relays) > 0 && status.UnownedShards > 0 {
		notes = append(notes, fmt.Sprintf("%d of 64 shards are waiting for a relay.", status.UnownedShards))
	}
	return notes
}

// ranges abbreviates ascending numbers: 0, 1, 2, 3 and 7 become "0-3 7".
func ranges(numbers []int) string {
	var text bytes.Buffer
	for start, i := 0, 1; i <= len(numbers); i++ {
		if i < len(numbers) && numbers[i] == numbers[i-1]+1 {
			continue
		}
		fmt.Fprint(&text, " ", numbers[start])
		if i-1 > start {
			fmt.Fprint(&text, "-", numbers[i-1])
		}
		start = i
	}
	return string(bytes.TrimSpace(text.Bytes()))
}
