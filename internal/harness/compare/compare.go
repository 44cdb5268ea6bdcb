package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"time"
)

// unknownPromise is reported in place of a broker's durability, such as "synced to disk", when its settings cannot be read.
const unknownPromise = "unknown"

var errInterrupted = errors.New("interrupted, so there is no report")

// Compare runs the workload through each broker in turn, and repeats that round, so that a slow spell of the
// machine does not fall on one broker alone. A broken guarantee is not an error: see [Report.IsSound].
// The schemas and topics that Compare makes are gone when it returns, also if ctx has ended.
func Compare(ctx context.Context, config Config) (report Report, err error) {
	w := config.Workload
	report = Report{StartedAt: time.Now().UTC().Truncate(time.Second), Cores: runtime.GOMAXPROCS(0), Workload: w}
	if report.Database, err = config.Database.Describe(ctx); err != nil {
		return report, err
	}
	for _, broker := range config.Brokers {
		if err := ping(ctx, broker); err != nil {
			return report, fmt.Errorf("cannot use %s; check its URL: %w", broker.Name, err)
		}
		report.Brokers = append(report.Brokers, Result{Name: broker.Name, Problems: []string{}, Recovery: map[string]Spread{}})
	}
	stepsPerRun := speedSteps + len(w.Faults)
	step, steps := 0, w.Runs*len(config.Brokers)*stepsPerRun
	for round := range w.Runs {
		for i, broker := range config.Brokers {
			lastStep := step + stepsPerRun
			r := runner{Config: config, broker: broker, result: &report.Brokers[i], beginStep: func(what string) {
				step++
				config.Progress(step, steps, fmt.Sprintf("%s, run %d: %s", broker.Name, round+1, what))
			}}
			err := r.perform(ctx)
			if ctx.Err() != nil {
				return report, errors.Join(errInterrupted, r.cleanupErr)
			}
			err = errors.Join(err, r.cleanupErr)
			if step == 0 {
				// The very first run could not be set up, so there is nothing to report.
				return report, fmt.Errorf("%s: %w", broker.Name, err)
			}
			step = lastStep // A run that has failed skips its remaining steps.
			report.Brokers[i].add(r.run, err)
		}
	}
	return report, nil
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
	if err := transport.Ping(ctx); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
