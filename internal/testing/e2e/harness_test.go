package e2e

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/support/urls"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redisstock"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/stock"
	"github.com/outbox/outbox/internal/testing/testenv"
)

var fullLoad = flag.Int("events", 3000, "how many events the load tests move; `make soak` asks for 100,000")

func TestMain(m *testing.M) {
	if settings := os.Getenv(writerVariable); settings != "" {
		panic(writeUntilKilled(context.Background(), settings))
	}
	// These tests build programs. That is slow, and Go's test cache cannot tell when the source of one has changed.
	flag.Parse()
	if testing.Short() {
		return
	}
	// A program built with the race detector would otherwise wait a second at each exit.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0"); err != nil {
		panic(err)
	}
	testenv.Main(m)
}

func onEachBroker(t *testing.T, test func(t *testing.T, url string)) {
	t.Helper()
	t.Run("kafka", func(t *testing.T) { test(t, kafkatest.Shared(t).URL()) })
	t.Run("rabbitmq", func(t *testing.T) { test(t, rabbitmqtest.Shared(t).URL()) })
	t.Run("redis", func(t *testing.T) { test(t, redistest.Shared(t).URL()) })
}

var everyBroker = flag.Bool("every-broker", false, "run the longest tests on every broker, as `make soak` does")

// onRedisOrEachBroker is for the tests that move many events.
func onRedisOrEachBroker(t *testing.T, test func(t *testing.T, url string)) {
	t.Helper()
	if *everyBroker {
		onEachBroker(t, test)
	} else {
		test(t, redistest.Shared(t).URL())
	}
}

// anyStock opens Watermill's own subscriber for whichever broker a URL names.
var anyStock stock.Opener = func(url string) (message.Subscriber, error) {
	switch urls.Scheme(url) {
	case "kafka", "kafkas":
		return kafkatest.StockSubscriber(url)
	case "amqp", "amqps":
		return rabbitmqtest.StockSubscriber(url)
	default:
		return redisstock.Subscriber(url)
	}
}

// builder builds a package of this module once.
func builder(path string, flags ...string) func(*testing.T) string {
	build := sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp("", "outbox-e2e-")
		if err != nil {
			return "", err
		}
		testenv.AtExit(func() error { return os.RemoveAll(dir) })
		program := filepath.Join(dir, filepath.Base(path))
		build := exec.CommandContext(context.Background(), "go", slices.Concat([]string{"build"}, flags, []string{"-o", program, "../../../" + path})...)
		build.Stderr = os.Stderr
		return program, build.Run()
	})
	return func(t *testing.T) string {
		t.Helper()
		program, err := build()
		require.NoError(t, err)
		return program
	}
}

// The tests that move the most events run the command as it is shipped. All others
// run it with the race detector, as these do too under .ci/run.
var raceBuild, plainBuild = builder("cmd/outbox", "-race"), builder("cmd/outbox")

// command runs the program against a database, and returns its output.
func command(t *testing.T, db *testenv.Database, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), plainBuild(t), args...)
	cmd.Env = append(os.Environ(), "OUTBOX_DATABASE_URL="+db.URL)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// process is a running `outbox relay`, or an example.
type process struct {
	t      *testing.T
	name   string
	cmd    *exec.Cmd
	exited chan struct{}
	testenv.Log
}

func startRelay(t *testing.T, databaseURL, brokerURL string, flags ...string) *process {
	t.Helper()
	return startProgram(t, raceBuild(t), databaseURL, brokerURL, flags...)
}

func startProgram(t *testing.T, program, databaseURL, brokerURL string, flags ...string) *process {
	t.Helper()
	name := testenv.Name()
	env := []string{"OUTBOX_DATABASE_URL=" + databaseURL, "OUTBOX_BROKER_URL=" + brokerURL}
	r := startProcess(t, program, env, append([]string{"relay", "--name", name}, flags...)...)
	r.name = name
	return r
}

func startProcess(t *testing.T, program string, env []string, args ...string) *process {
	t.Helper()
	r := &process{t: t, cmd: exec.CommandContext(t.Context(), program, args...), exited: make(chan struct{})}
	r.cmd.Env = append(os.Environ(), env...)
	r.cmd.Stdout, r.cmd.Stderr = r, r
	require.NoError(t, r.cmd.Start())
	go func() {
		_ = r.cmd.Wait() // Whoever stops it checks how it ended.
		close(r.exited)
	}()
	t.Cleanup(func() {
		<-r.exited
		require.NotContains(t, r.Logged(), "DATA RACE")
		require.NotContains(t, r.Logged(), servers.Password)
		if t.Failed() {
			t.Logf("%s %s:\n%s", filepath.Base(program), r.name, r.Logged())
		}
	})
	return r
}

func (r *process) waitForLog(text string) {
	r.t.Helper()
	testenv.WaitFor(r.t, "the process to log "+text, func() bool { return strings.Contains(r.Logged(), text) })
}

func (r *process) waitForShards(db *testenv.Database) {
	r.t.Helper()
	testenv.WaitFor(r.t, "the relay to own shards", func() bool {
		return db.Count("outbox_leases JOIN outbox_relays ON token = relay WHERE name = $1", r.name) > 0
	})
}

func (r *process) signal(signal syscall.Signal) {
	r.t.Helper()
	require.NoError(r.t, r.cmd.Process.Signal(signal))
}

func (r *process) kill() {
	r.t.Helper()
	r.signal(syscall.SIGKILL)
	<-r.exited
}

func (r *process) terminate() {
	r.t.Helper()
	r.signal(syscall.SIGTERM)
	select {
	case <-r.exited:
		require.Zero(r.t, r.cmd.ProcessState.ExitCode())
	case <-time.After(testenv.Patience):
		r.t.Fatal("the process did not stop")
	}
}
