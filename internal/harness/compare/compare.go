package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
)

const unknownPromise = "unknown"

var errInterrupted = errors.New("interrupted, so there is no report")

// Compare runs the workload through each broker in turn, and that several times over, so
// that a machine's slow spell is shared. A broken guarantee is no error: see [Report.IsSound].
// Its schemas and topics are gone when it returns, also if ctx has ended.
func Compare(ctx context.Context, config Config) (report Report, err error) {
	w := config.Workload
	report = Report{StartedAt: time.Now().UTC().Truncate(time.Second), Cores: runtime.GOMAXPROCS(0), Workload: w}
	if report.Database, err = describeDatabase(ctx, config.Database.ConnConfig); err != nil {
		return report, err
	}
	for _, broker := range config.Brokers {
		if err := ping(ctx, broker); err != nil {
			return report, fmt.Errorf("cannot use %s; check its URL: %w", broker.Name, err)
		}
		report.Brokers = append(report.Brokers, Result{Name: broker.Name, Problems: []string{}, Recovery: map[string]Spread{}})
	}
	step, steps := 0, w.Runs*len(config.Brokers)*(calmSteps+len(w.Faults))
	for number := range w.Runs {
		for i, broker := range config.Brokers {
			t := trial{Config: config, broker: broker, result: &report.Brokers[i], begin: func(what string) {
				step++
				config.Progress(step, steps, fmt.Sprintf("%s, run %d: %s", broker.Name, number+1, what))
			}}
			err := t.perform(ctx)
			if ctx.Err() != nil {
				return report, errors.Join(errInterrupted, t.leftOver)
			}
			if err = errors.Join(err, t.leftOver); step == 0 {
				return report, fmt.Errorf("%s: %w", broker.Name, err) // Nothing has been measured.
			}
			step = (number*len(config.Brokers) + i + 1) * (calmSteps + len(w.Faults))
			report.Brokers[i].add(t.run, err)
		}
	}
	return report, nil
}

func describeDatabase(ctx context.Context, config *pgx.ConnConfig) (description string, _ error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, `SELECT format('PostgreSQL %s, fsync %s, synchronous_commit %s',
		split_part(current_setting('server_version'), ' ', 1), current_setting('fsync'), current_setting('synchronous_commit'))`).Scan(&description)
	return description, err
}

func ping(ctx context.Context, broker Candidate) error {
	const timeout = 10 * time.Second
	transport, err := broker.Open((&net.Dialer{Timeout: timeout}).DialContext)
	if err != nil {
		return err
	}
	if closer, ok := transport.(io.Closer); ok {
		defer closer.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return transport.Ping(ctx)
}
