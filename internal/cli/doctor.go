package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/parallel"
	"github.com/outbox/outbox/sensitive"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "find out why events are not arriving, and what could lose them",
		Description: `It changes nothing. It exits with 1 if it finds a problem; warnings do not count.

Examples:
  outbox doctor --broker-url kafka://localhost:9092
  outbox doctor --source wal
  outbox doctor --schemas 'tenant_*'
  outbox doctor --sensitive --json`,
		Flags: append(slices.Concat(destinationFlags(), sourceFlags()),
			listFlag("topic", "also check `TOPIC` at the broker, though it has no recent events"),
			durationFlag("old-after", doctor.DefaultOldAfter,
				"age at which a pending event, an open transaction or a consumer's delay is reported"),
			boolFlag("sensitive", "look for card numbers, resident registration numbers and tokens in stored events"),
			intFlag("sample-size", doctor.DefaultSampleSize, "how many of the latest events --sensitive reads"),
			schemasFlag(), jsonFlag(),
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
	var err error
	if options.WAL, err = openWAL(command, events, wal.DefaultMaxSlotLagBytes); err != nil {
		return err
	}
	broker, err := openOptionalDestination(command)
	if err != nil {
		return err
	}
	defer broker.Close()
	findings, err := examineOutboxes(ctx, command, events, broker, options)
	if err != nil {
		return err
	}
	if err := report(command, findings, withDatabaseReminder(command, printFindings)); err != nil {
		return err
	}
	var problems int64
	for _, found := range findings {
		if found.Level == finding.Problem {
			problems++
		}
	}
	if problems > 0 {
		return fmt.Errorf("the doctor found %s", count(problems, "problem"))
	}
	return nil
}

// examineOutboxes examines one outbox or, with --schemas, each tenant's.
func examineOutboxes(
	ctx context.Context, command *cli.Command, events *store.Store, broker *destination, options doctor.Options,
) (_ []sharedFinding, err error) {
	stores := []*store.Store{events}
	if hasTenants(command) {
		if stores, err = tenantStores(ctx, command, events); err != nil {
			return nil, err
		}
	}
	brokers := map[*store.Store]*destination{}
	for _, tenant := range stores {
		if brokers[tenant], err = broker.forTenant(tenant.Config().Schema); err != nil {
			return nil, err
		}
	}
	findings := mergeFindings(stores, parallel.Map(stores, func(tenant *store.Store) []finding.Finding {
		options := options
		options.Broker, options.TopicPrefix = brokers[tenant].transport, brokers[tenant].prefix
		return doctor.Examine(ctx, tenant, options)
	}))
	if !hasTenants(command) {
		for i := range findings {
			findings[i].Schemas = nil
		}
	}
	return findings, nil
}

func printFindings(out io.Writer, findings []sharedFinding) error {
	for _, found := range findings {
		check := found.Check + tenantsLabel(found.Schemas)
		fmt.Fprintf(out, "%-10s%s\n", strings.ToUpper(string(found.Level)), printable(check+": "+found.Summary))
		if found.Cure != "" {
			fmt.Fprintf(out, "%-10sTo do: %s\n", "", printable(found.Cure))
		}
	}
	return nil
}
