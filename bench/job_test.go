package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/cli"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// Every relay and every measured consumer, ours or a peer's, is this program run again as a process of its own.

const jobVariable = "BENCH_JOB"

// job is such a process's settings. It is `outbox relay` unless Watermill, Textbook or Consumer is set.
type job struct {
	DatabaseURL, BrokerURL string
	Flags                  []string
	Watermill              *watermillSettings
	Textbook               bool
	Consumer               *consumerSettings
	Profile                string
}

// usage is what a job says of itself as it ends.
type usage struct {
	Allocations, AllocatedBytes, PeakResidentBytes uint64
	CPU                                            time.Duration
}

func runJob(encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return err
	}
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err := errors.Join(err, pprof.StartCPUProfile(file)); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := j.run(ctx); err != nil {
		return err
	}
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	status, statusErr := self.NewStatus()
	cpu, cpuErr := cpuOf(self.PID)
	return errors.Join(statusErr, cpuErr, json.NewEncoder(os.Stdout).Encode(usage{memory.Mallocs, memory.TotalAlloc, status.VmHWM, cpu}))
}

func (j job) run(ctx context.Context) error {
	if j.Consumer != nil {
		return j.Consumer.consume(ctx, j.DatabaseURL, j.BrokerURL)
	}
	if j.Watermill != nil || j.Textbook {
		return j.runPeer(ctx)
	}
	args := append([]string{"outbox", "relay", "--database-url", j.DatabaseURL, "--broker-url", j.BrokerURL}, j.Flags...)
	if code := cli.Run(ctx, args, os.Stderr, os.Stderr); code != 0 {
		return fmt.Errorf("outbox relay exited with %d", code)
	}
	return nil
}

// relay is a running job.
type relay struct {
	process     *os.Process
	output, log testenv.Log
	exited      chan struct{}
	exit        error
}

func startJob(tb testing.TB, j job) *relay {
	if *profiles != "" {
		j.Profile = filepath.Join(*profiles, strings.ReplaceAll(tb.Name(), "/", "_")+".pprof")
	}
	encoded, err := json.Marshal(j)
	require.NoError(tb, err)
	r := &relay{exited: make(chan struct{})}
	command := exec.CommandContext(tb.Context(), os.Args[0])
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), jobVariable+"="+string(encoded)), &r.output, &r.log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(tb, command.Start())
	r.process = command.Process
	go func() {
		defer close(r.exited)
		r.exit = command.Wait()
	}()
	tb.Cleanup(func() {
		if <-r.exited; tb.Failed() {
			tb.Log(r.log.Logged())
		}
	})
	return r
}

func (r *relay) requireRunning(tb testing.TB) {
	select {
	case <-r.exited:
		tb.Fatal("the relay has ended:", r.exit)
	default:
	}
}

// stop ends it cleanly.
func (r *relay) stop(tb testing.TB) (used usage) {
	require.NoError(tb, r.process.Signal(syscall.SIGTERM))
	<-r.exited
	require.NoError(tb, r.exit)
	require.NoError(tb, json.Unmarshal([]byte(r.output.Logged()), &used))
	return used
}

// cpuOf includes a process's children, running or ended.
func cpuOf(pid int) (time.Duration, error) {
	const tick = 10 * time.Millisecond
	all, err := procfs.AllProcs()
	var ticks int
	for _, process := range all {
		if stat, err := process.Stat(); err == nil && (stat.PID == pid || stat.PPID == pid) {
			ticks += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
		}
	}
	return time.Duration(ticks) * tick, err
}
