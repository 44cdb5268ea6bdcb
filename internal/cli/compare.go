package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/broker/destinations"
	"github.com/outbox/outbox/internal/harness/compare"
)

func compareCommand() *cli.Command {
	return &cli.Command{
		Name:  "compare",
		Usage: "run one workload through several brokers, and compare speed, recovery and guarantees",
		Description: `It works in tables and topics of its own, which it removes, also on Ctrl-C. Faults strike only its own
connections, but the load is real: keep it off busy servers. It exits with 1 if a guarantee is broken.
For webhooks, give a free port, as in http://127.0.0.1:8099: it listens there itself.

Examples:
  outbox compare --broker-url redis://localhost --broker-url kafka://localhost --html-file report.html
  outbox compare --broker-url amqp://localhost --events 100000 --skew 0.2 --faults none --json-file report.json`,
		DisableSliceFlagSeparator: true, // Kafka's URLs have commas.
		Flags: []cli.Flag{
			listFlag("broker-url", "broker `URL`; repeat it for each"),
			intFlag("events", 20_000, "size of the backlog to drain"),
			intFlag("payload-bytes", 256, "size of each payload"),
			intFlag("keys", 10_000, "number of aggregates"),
			&cli.FloatFlag{
				Name: "skew", Usage: "share of events, from 0 to 1, that go to one hot key", Sources: variable("skew"),
			},
			intFlag("topics", 1, "number of topics that the keys are spread over"),
			intFlag("writers", 8, "concurrent transactions"),
			intFlag("relays", 1, "number of relays"),
			intFlag("rate", 200, "events a second that are offered for latency and faults"),
			durationFlag("duration", 10*time.Second, "how long latency is measured"),
			stringFlag("faults", strings.Join(compare.AllFaults, ","), "`LIST` of faults to strike with, or none"),
			durationFlag("fault-duration", 2*time.Second, "how long each fault lasts"),
			intFlag("runs", 3, "how often to repeat it all"),
			&cli.Uint64Flag{
				Name: "seed", Value: 1, Usage: "seed of the keys and payloads",
				Sources: variable("seed"), Config: cli.IntegerConfig{Base: 10},
			},
			durationFlag("patience", time.Minute, "how long to wait when nothing moves, before a run fails"),
			stringFlag("json-file", "", "write every figure to `FILE`"),
			stringFlag("html-file", "", "write a report with charts to `FILE`"),
		},
		Action: compareBrokers,
	}
}

func compareBrokers(ctx context.Context, command *cli.Command) error {
	silenceRedisClient()
	config, err := compareConfig(command)
	if err != nil {
		return usageError{err}
	}
	db, err := parseDatabase(command, "database-url")
	if err != nil {
		return err
	}
	// The comparison makes its own connections. This pool is opened only so that a bad URL gives
	// the same error message as in every other command.
	if databaseKind(command).Name() != "sqlite" { // There it uses only the file's folder.
		pool, err := db.Connect(ctx, connectOptions(command, "database-url"))
		if err != nil {
			return err
		}
		pool.Close()
	}
	config.Database = db.Sandboxes()
	result, err := compare.Compare(ctx, config)
	if err != nil {
		return err
	}
	err = errors.Join(
		printComparison(command.Root().Writer, result),
		saveReport(command.String("json-file"), func(out io.Writer) error { return writeJSON(out, result, "  ") }),
		saveReport(command.String("html-file"), result.WriteHTML),
	)
	if !result.IsSound() {
		return errors.Join(errors.New("a guarantee was broken, or a run did not finish; the details are above"), err)
	}
	return err
}

// compareConfig reads and checks every flag but the database's.
func compareConfig(command *cli.Command) (config compare.Config, err error) {
	config = compare.Config{
		Workload: compareWorkload(command),
		Patience: command.Duration("patience"),
		Progress: func(step, steps int, what string) {
			fmt.Fprintf(command.Root().ErrWriter, "[%d/%d] %s\n", step, steps, what)
		},
	}
	if config.Brokers, err = brokersToCompare(command.StringSlice("broker-url")); err != nil {
		return config, err
	}
	if json := command.String("json-file"); json != "" && filepath.Clean(json) == filepath.Clean(command.String("html-file")) {
		return config, errors.New("--json-file and --html-file name the same file; give each its own")
	}
	return config, errors.Join(config.Workload.Check(), checkWritable(command, "json-file"), checkWritable(command, "html-file"))
}

func compareWorkload(command *cli.Command) compare.Workload {
	faults := []string{} // It is not nil, so that the JSON report has an empty list instead of null.
	if list := strings.ToLower(command.String("faults")); list != "none" {
		faults = strings.Fields(strings.ReplaceAll(list, ",", " "))
	}
	return compare.Workload{
		Events:       command.Int("events"),
		PayloadBytes: command.Int("payload-bytes"),
		Keys:         command.Int("keys"),
		Skew:         command.Float("skew"),
		Topics:       command.Int("topics"),
		Writers:      command.Int("writers"),
		Relays:       command.Int("relays"),
		Rate:         command.Int("rate"),
		Seconds:      command.Duration("duration").Seconds(),
		Faults:       faults,
		FaultSeconds: command.Duration("fault-duration").Seconds(),
		Runs:         command.Int("runs"),
		Seed:         command.Uint64("seed"),
	}
}

// brokersToCompare names each broker by its product, as in "Redis" and "Redis 2", since a report must show no address.
func brokersToCompare(brokerURLs []string) (brokers []compare.Candidate, _ error) {
	if len(brokerURLs) == 0 {
		return nil, errors.New("name a broker with --broker-url")
	}
	seen := map[string]int{}
	for i, url := range brokerURLs {
		if strings.Count(url, "://") > 1 {
			return nil, errors.New("--broker-url has several URLs; repeat the flag for each")
		}
		broker, err := openTarget(url)
		if err != nil {
			return nil, fmt.Errorf("--broker-url number %d: %w", i+1, err)
		}
		name := string(destinations.Of(url))
		seen[name]++
		if seen[name] > 1 {
			name = fmt.Sprint(name, " ", seen[name])
		}
		brokers = append(brokers, compare.Candidate{Broker: broker, Name: name})
	}
	return brokers, nil
}

// checkWritable tries the file that a flag names, so that a bad path shows before the long run and not after it.
// It leaves an existing file unchanged, and removes one that it has created.
func checkWritable(command *cli.Command, flag string) error {
	path := command.String(flag)
	if path == "" {
		return nil
	}
	if strings.HasPrefix(path, "-") {
		return fmt.Errorf("--%s needs a file's name, such as report.%s", flag, strings.TrimSuffix(flag, "-file"))
	}
	_, statErr := os.Lstat(path)
	existed := statErr == nil
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600) //nolint:gosec // The user names their own file.
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	if err := file.Close(); err != nil || existed {
		return err
	}
	return os.Remove(path)
}

// saveReport saves what write produces in the file at path, and does nothing if the path is
// empty. It leaves an existing file unchanged if write fails.
func saveReport(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644) //nolint:gosec // A report is for sharing, and names no server.
}

func printComparison(out io.Writer, result compare.Report) error {
	headings := []string{"MEDIAN (RANGE)"}
	for _, broker := range result.Brokers {
		headings = append(headings, broker.Name)
	}
	err := table(out, strings.Join(headings, ","), result.Table(), func(row compare.Row) []any {
		cells := []any{row.Label}
		for _, cell := range row.Cells {
			if cell.Range != "" {
				cell.Value += " (" + cell.Range + ")"
			}
			cells = append(cells, cell.Value)
		}
		return cells
	})
	lines := []string{"", result.Database}
	for _, broker := range result.Brokers {
		lines = append(lines, broker.Name+": "+broker.Durability.Settings)
	}
	if caution := result.Caution(); caution != "" {
		lines = append(lines, "", caution)
	}
	for _, broker := range result.Brokers {
		for _, problem := range broker.Problems {
			lines = append(lines, strings.Split("\n"+broker.Name+", "+problem, "\n")...)
		}
	}
	for _, line := range lines {
		fmt.Fprintln(out, printable(line))
	}
	return err
}
