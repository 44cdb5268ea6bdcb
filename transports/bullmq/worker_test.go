package bullmq_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

// node is testdata/worker.mjs on a queue of its own.
type node struct {
	t     *testing.T
	queue string
	input io.Writer
	lines chan string
	// unread has the lines that came while a command was awaited.
	unread []string
}

// try is what a worker's handler sees of a job.
type try struct {
	ID, Name     string
	Data         json.RawMessage
	AttemptsMade int
	Timestamp    int64
	Opts         struct {
		Headers  map[string]string
		Encoding string
	}
}

func startNode(t *testing.T, version, prefix string) *node {
	t.Helper()
	program, err := servers.Node()
	require.NoError(t, err)
	n := &node{t: t, queue: testenv.Name() + ".é", lines: make(chan string, 1000)}
	command := exec.CommandContext(t.Context(), program, "testdata/worker.mjs", version, redistest.Shared(t).URL(), n.queue, prefix)
	command.Stderr = t.Output()
	n.input, err = command.StdinPipe()
	require.NoError(t, err)
	output, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	go func() {
		defer close(n.lines)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			n.lines <- lines.Text()
		}
	}()
	t.Cleanup(func() { _ = command.Wait() }) // The test's context has killed it.
	return n
}

func (n *node) read() string {
	n.t.Helper()
	select {
	case line, isOpen := <-n.lines:
		require.True(n.t, isOpen, "the worker ended")
		return line
	case <-time.After(testenv.Patience):
		n.t.Fatal("the worker printed nothing")
		return ""
	}
}

func (n *node) do(commands ...string) {
	n.t.Helper()
	for _, command := range commands {
		_, err := fmt.Fprintln(n.input, command)
		require.NoError(n.t, err)
		for line := n.read(); line != command; line = n.read() {
			n.unread = append(n.unread, line)
		}
	}
}

func (n *node) nextLine() (line string) {
	n.t.Helper()
	if len(n.unread) == 0 {
		return n.read()
	}
	line, n.unread = n.unread[0], n.unread[1:]
	return line
}

func (n *node) next() (got try) {
	n.t.Helper()
	require.NoError(n.t, json.Unmarshal([]byte(n.nextLine()), &got))
	return got
}

func (n *node) expect(data ...string) {
	n.t.Helper()
	for _, want := range data {
		require.JSONEq(n.t, want, string(n.next().Data))
	}
}

func TestRealWorkers(t *testing.T) {
	testenv.Slow(t)
	for _, version := range []string{"bullmq5", "bullmq"} {
		for name, test := range map[string]func(*testing.T, string){
			"see the whole event":              workersSeeTheWholeEvent,
			"lose nothing to a pause":          workersLoseNothingToAPause,
			"keep order through retries":       workersKeepOrderThroughRetries,
			"follow the options":               workersFollowTheOptions,
			"get a replay, and not a repeat":   workersGetAReplayAndNotARepeat,
			"are heard by listeners, and seen": workersAreHeardAndSeen,
		} {
			t.Run(version+" "+name, func(t *testing.T) {
				t.Parallel()
				test(t, version)
			})
		}
	}
}

func workersSeeTheWholeEvent(t *testing.T, version string) {
	n, publisher := startNode(t, version, "shop"), open(t, sharedURL(t)+"?prefix=shop")
	n.do("work")
	order := tt.Message(n.queue, "주문 1", `{"name": "김민수\u0000"}`)
	order.Message.Metadata["Mixed-Case"] = "a \"b\"\n<c>"
	binary, empty, number := tt.Message(n.queue, "k", "\x00\xff"), tt.Message(n.queue, "k", ""), tt.Message(n.queue, "k", "12")
	number.Message.Metadata[outbox.HeaderContentType] = "text/plain"
	tt.RequireOutcomes(t, tt.Send(t, publisher, order, binary, empty, number), nil, nil, nil, nil)

	got := n.next()
	require.Equal(t, []string{order.Message.UUID, "tested", ""}, []string{got.ID, got.Name, got.Opts.Encoding})
	require.JSONEq(t, string(order.Message.Payload), string(got.Data))
	require.Equal(t, map[string]string(order.Message.Metadata), got.Opts.Headers)
	require.WithinDuration(t, time.Now(), time.UnixMilli(got.Timestamp), time.Hour)
	for _, want := range []string{`"AP8="`, `""`, `"MTI="`} {
		got = n.next()
		require.Equal(t, []string{want, "base64"}, []string{string(got.Data), got.Opts.Encoding})
	}
}

func workersLoseNothingToAPause(t *testing.T, version string) {
	n, publisher := startNode(t, version, "bull"), open(t, sharedURL(t))
	tt.Publish(t, publisher, n.queue, "k", "1")
	n.do("pause", "work")
	second := tt.Message(n.queue, "k", "2")
	outcomes := tt.Send(t, publisher, second, tt.Message(testenv.Name(), "k", "{}"))
	tt.RequireOutcomes(t, outcomes, transports.ErrTopicRefused, nil)
	require.ErrorContains(t, outcomes[0], "paused")
	require.Contains(t, diagnose(t, publisher, n.queue), "is paused")
	n.do("resume")
	tt.RequireOutcomes(t, tt.Send(t, publisher, second, tt.Message(n.queue, "k", "3")), nil, nil)
	n.expect("1", "2", "3")
}

func workersKeepOrderThroughRetries(t *testing.T, version string) {
	n, publisher := startNode(t, version, "bull"), open(t, sharedURL(t)+"?attempts=3")
	const failing = `{"failures": 2}`
	tt.Publish(t, publisher, n.queue, "k", "1", failing, "3", "4")
	n.do("one at a time", "work", "work")
	n.expect("1", failing, failing, failing, "3", "4")
}

func workersFollowTheOptions(t *testing.T, version string) {
	n, url := startNode(t, version, "bull"), sharedURL(t)
	const failsOnce, failsAlways = `{"failures": 1}`, `{"failures": 9}`
	tt.Publish(t, open(t, url+"?priority=9&remove_on_complete=true"), n.queue, "k", "3", "4")
	tt.Publish(t, open(t, url+"?priority=2&remove_on_complete=true"), n.queue, "k", "2")
	tt.Publish(t, open(t, url+"?remove_on_complete=true"), n.queue, "k", "1")
	n.do("work")
	n.expect("1", "2", "3", "4")

	delayed := open(t, url+"?attempts=2&backoff=Fixed:300ms&remove_on_complete=1&remove_on_fail=true")
	first := time.Now()
	tt.Publish(t, delayed, n.queue, "k", failsAlways)
	n.expect(failsAlways, failsAlways)
	require.GreaterOrEqual(t, time.Since(first), 300*time.Millisecond)
	tt.Publish(t, delayed, n.queue, "k", failsOnce)
	n.expect(failsOnce, failsOnce)
	client := connect(t, redistest.Shared(t).URL())
	testenv.WaitFor(t, "all jobs but one to be removed", func() bool {
		jobs := client.Keys(t.Context(), "bull:"+n.queue+":*-*-*-*-*").Val()
		return len(jobs) == 1 && client.ZCard(t.Context(), "bull:"+n.queue+":completed").Val() == 1
	})
}

func workersGetAReplayAndNotARepeat(t *testing.T, version string) {
	n, publisher := startNode(t, version, "bull"), open(t, sharedURL(t))
	n.do("work")
	original := tt.Message(n.queue, "k", "1")
	replay := original
	replay.ReplayID = 77
	tt.RequireOutcomes(t, tt.Send(t, publisher, original, original, replay, replay, tt.Message(n.queue, "k", "2")), nil, nil, nil, nil, nil)
	require.Equal(t, original.Message.UUID, n.next().ID)
	require.Equal(t, original.Message.UUID+"-replay-77", n.next().ID)
	n.expect("2")
}

func workersAreHeardAndSeen(t *testing.T, version string) {
	n, publisher := startNode(t, version, "bull"), open(t, sharedURL(t))
	tt.Publish(t, publisher, n.queue, "k", "1")
	n.do("listen")
	require.Equal(t, []string{"added tested", "waiting"}, []string{n.nextLine(), n.nextLine()})
	require.Contains(t, diagnose(t, publisher, n.queue), "no worker is connected")

	n.do("stand by")
	testenv.WaitFor(t, "the worker to be seen", func() bool {
		return !strings.Contains(diagnose(t, publisher, n.queue), "no worker is connected")
	})
}
