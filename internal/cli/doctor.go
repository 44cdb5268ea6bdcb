package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/sensitive"
	"github.com/outbox/outbox/store"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "find out why events are not arriving, and what could lose them",
		Description: `It changes nothing. It exits with 1 if it finds a problem; warnings do not count.

Examples:
  outbox doctor --broker-url kafka://localhost:9092
  outbox doctor --source wal
  outbox doctor --sensitive --json`,
		Flags: append(slices.Concat(destinationFlags(), sourceFlags()),
			listFlag("topic", "also check `TOPIC` at the broker, though it has no recent events"),
			durationFlag("old-after", doctor.DefaultOldAfter, "age at which a pending event or an open transaction is reported"),
			boolFlag("sensitive", "look for card numbers, resident registration numbers and tokens in stored events"),
			intFlag("sample-size", doctor.DefaultSampleSize, "how many of the latest events --sensitive reads"),
			jsonFlag(),
		),
		Action: withStore(examine),
	}
}

func examine(ctx context.Context, command *cli.Command, events *store.Store) error {
	options := doctor.Options{
		Topics:   command.StringSlice("topic"),
		OldAfter: command.Duration("old-after"), SampleSize: command.Int("sample-size"),
	}
	if command.Bool("sensitive") {
		options.Validator = sensitive.Check
	}
	log, err := openWAL(command, events, 0)
	if err != nil {
		return err
	}
	if log != nil {
		options.WAL = log
	}
	file, err := readConfigFile(command)
	if err != nil {
		return err
	}
	if command.String("broker-url")+command.String("mirror-url") != "" || len(file.Brokers) > 0 {
		broker, err := openDestination(command, file)
		if err != nil {
			return err
		}
		defer broker.Close()
		options.Broker, options.TopicPrefix = broker.transport, broker.prefix
	}
	findings := doctor.Examine(ctx, events, options)
	if err := report(command, findings, printFindings); err != nil {
		return err
	}
	var problems int64
	for _, finding := range findings {
		if finding.Level == doctor.Problem {
			problems++
		}
	}
	if problems > 0 {
		return fmt.Errorf("the doctor found %s", count(problems, "problem"))
	}
	return nil
}

func printFindings(out io.Writer, findings []doctor.Finding) error {
	for _, finding := range findings {
		fmt.Fprintf(out, "%-10s%s: %s\n", strings.ToUpper(string(finding.Level)), finding.Check, printable(finding.Summary))
		if finding.Cure != "" {
			fmt.Fprintf(out, "%-10sTo do: %s\n", "", printable(finding.Cure))
		}
	}
	return nil
}
