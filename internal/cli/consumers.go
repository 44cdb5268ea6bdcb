package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

func consumersCommand() *cli.Command {
	return &cli.Command{
		Name:  "consumers",
		Usage: "show each consumer's lag, progress, oldest event in hand and parked messages",
		Description: `It shows the consumers whose inboxes are in this database. Running ones report their own lag. With
--broker-url the broker is asked too, which covers stopped ones, and any that --consumer and --topic name.

Examples:
  outbox consumers
  outbox consumers --broker-url kafka://localhost:9092 --json
  outbox consumers --broker-url redis://localhost --consumer billing --topic shop.order
  outbox consumers park --consumer inventory --id 0198c0de-7a11-7000-8000-5e1ec7ed1d00`,
		Flags: []cli.Flag{
			brokerURLFlag(), stringFlag("consumer", "", "the consumer's `NAME`"),
			exactFlag("topic", "`TOPIC` as the consumer subscribes to it, with any prefix"), jsonFlag(),
		},
		Action: withStore(showConsumers),
		Commands: []*cli.Command{{
			Name:      "park",
			ArgsUsage: "[ID]",
			Usage:     "have a running consumer give up on the event that it is stuck on, as a dead letter",
			Description: `The handler is interrupted and its transaction rolled back. Later events of the same key wait behind
the dead letter, and other keys flow.`,
			Flags: []cli.Flag{
				stringFlag("consumer", "", "the consumer's `NAME`"),
				stringFlag("id", "", "the `ID` of the event in hand"),
				jsonFlag(),
			},
			Action: withStore(park),
		}},
	}
}

// consumerRow is all that is known of one consumer of one topic, and its JSON form.
type consumerRow struct {
	store.SubscriptionStatus
	State health.State `json:"state"`
	// LagError is why the broker did not tell the lag.
	LagError string `json:"lag_error,omitempty"`
	// Dead, Waiting and LastError describe what is parked.
	Dead      int64  `json:"dead"`
	Waiting   int64  `json:"waiting"`
	LastError string `json:"last_error,omitempty"`
}

func showConsumers(ctx context.Context, command *cli.Command, events *store.Store) error {
	broker, closeBroker, err := openLagBroker(command)
	if err != nil {
		return err
	}
	defer closeBroker()
	status, err := events.Status(ctx)
	if err != nil {
		return err
	}
	consumer, topic := command.String("consumer"), command.String("topic")
	rows := slices.DeleteFunc(consumerRows(status), func(row *consumerRow) bool {
		return !slices.Contains([]string{"", store.AnyConsumer, row.Consumer}, consumer) || topic != "" && topic != row.Topic
	})
	if len(rows) == 0 && consumer+topic != "" {
		if broker == nil || consumer == "" || consumer == store.AnyConsumer || topic == "" {
			return errNoSuchConsumer
		}
		rows = append(rows, &consumerRow{SubscriptionStatus: store.SubscriptionStatus{Consumer: consumer, Topic: topic}})
	}
	if broker != nil {
		askForLags(ctx, broker, rows)
	}
	for _, row := range rows {
		row.State = health.Judge(row.SubscriptionStatus, health.DefaultLateAfter)
		if row.LastSeenAt.IsZero() {
			row.State = unreported
		}
	}
	return report(command, rows, withDatabaseReminder(command, func(out io.Writer, rows []*consumerRow) error {
		return printConsumers(out, rows, events.Config())
	}))
}

// unreported is the state of a consumer that has no reports in this database, and so may be running or not.
const unreported health.State = "unknown"

var errNoSuchConsumer = errors.New("no inbox in this database has such a consumer and topic; " +
	"for one that is elsewhere, give --broker-url, --consumer and --topic")

// consumerRows joins the consumers' reports with what they have parked, and sorts them by consumer and topic.
func consumerRows(status store.Status) []*consumerRow {
	rows := []*consumerRow{}
	for _, s := range status.Subscriptions {
		rows = append(rows, &consumerRow{SubscriptionStatus: s})
	}
	for _, parked := range status.Consumers {
		key := store.SubscriptionStatus{Consumer: parked.Consumer, Topic: parked.Topic}
		i := slices.IndexFunc(rows, func(row *consumerRow) bool { return row.Consumer == key.Consumer && row.Topic == key.Topic })
		if i < 0 {
			i, rows = len(rows), append(rows, &consumerRow{SubscriptionStatus: key})
		}
		rows[i].Dead, rows[i].Waiting, rows[i].LastError = parked.Dead, parked.Waiting, parked.LastError
	}
	slices.SortFunc(rows, func(a, b *consumerRow) int {
		return cmp.Or(strings.Compare(a.Consumer, b.Consumer), strings.Compare(a.Topic, b.Topic))
	})
	return rows
}

func askForLags(ctx context.Context, broker transports.Transport, rows []*consumerRow) {
	subscriptions := make([]*store.SubscriptionStatus, len(rows))
	for i, row := range rows {
		subscriptions[i] = &row.SubscriptionStatus
	}
	for i, err := range health.AskBroker(ctx, broker, connectTimeout, subscriptions) {
		if err != nil {
			rows[i].LagError = err.Error()
		}
	}
}

func printConsumers(out io.Writer, rows []*consumerRow, config store.Config) error {
	if len(rows) == 0 {
		_, err := fmt.Fprintln(out, "No inbox has run on this database. Is --database-url the consumer's?")
		return err
	}
	const heading = "CONSUMER,TOPIC,STATE,PROCESSES,LAG,LAST PROGRESS,IN HAND,DEAD,WAITING,OLDEST IN HAND"
	if err := table(out, heading, rows, consumerCells); err != nil {
		return err
	}
	var notes []string
	for _, row := range rows {
		notes = append(notes, consumerTrouble(row.SubscriptionStatus, row.State, config)...)
		who := fmt.Sprintf("consumer %q of topic %q", row.Consumer, row.Topic)
		if row.LagError != "" {
			notes = append(notes, "The broker did not tell the lag of "+who+": "+row.LagError)
		}
		if row.LastError != "" {
			notes = append(notes, "The "+who+" has parked messages: "+firstLine(row.LastError))
		}
		if row.Dead > 0 {
			notes = append(notes, "  To do: "+health.DeadLetterCure(health.ConsumerFlags(config, row.Consumer, row.Topic)))
		}
	}
	printNotes(out, notes)
	return nil
}

func consumerCells(row *consumerRow) []any {
	processes, oldest := fmt.Sprint(row.Processes), "-"
	if row.State == unreported {
		processes = "?"
	}
	if e := row.Oldest; e != nil {
		oldest = fmt.Sprintf("%s for %s, %q of %q", e.ID, seconds(e.AgeSeconds), e.Type, e.AggregateID)
	}
	return []any{
		row.Consumer, row.Topic, row.State, processes, lagCell(row.LagMessages), ago(row.LastProgressAt),
		row.InHand, row.Dead, row.Waiting, oldest,
	}
}

func lagCell(lag *int64) string {
	if lag == nil {
		return "?"
	}
	return fmt.Sprint(*lag)
}

// ago formats a time for a table, as in "1m5s ago", and the zero time as "-".
func ago(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return max(time.Since(at), 0).Round(time.Second).String() + " ago"
}

// consumerTrouble returns the lines that say what is wrong with a consumer and what to do, or none.
func consumerTrouble(s store.SubscriptionStatus, state health.State, config store.Config) []string {
	if summary, cure := health.Explain(s, state, config); summary != "" {
		return []string{"The " + summary, "  To do: " + cure}
	}
	return nil
}

// parkedEvent is the result of park, and its JSON form.
type parkedEvent struct {
	Consumer string    `json:"consumer"`
	ID       uuid.UUID `json:"id"`
}

func park(ctx context.Context, command *cli.Command, events *store.Store) error {
	consumer := command.String("consumer")
	ids := slices.DeleteFunc(append(command.Args().Slice(), command.String("id")), func(id string) bool { return id == "" })
	if consumer == "" || consumer == store.AnyConsumer || len(ids) != 1 {
		return usagef("name one --consumer, and the --id of the event that `outbox consumers` shows in its hands")
	}
	id, err := uuid.Parse(ids[0])
	if err != nil {
		return usagef("an event's id must be a UUID, as `outbox consumers` shows it: %w", err)
	}
	if err := events.ParkInHand(ctx, consumer, id); err != nil {
		return err
	}
	return report(command, parkedEvent{consumer, id}, withDatabaseReminder(command, func(out io.Writer, _ parkedEvent) error {
		cure := health.DeadLetterCure(health.MessageFlags(events.Config(), consumer, id))
		_, err := fmt.Fprintf(out, "%s is a dead letter of %s. Later events of its key wait behind it, and other keys flow.\n"+
			"To do: %s\n", id, printable(consumer), printable(cure))
		return err
	}))
}
