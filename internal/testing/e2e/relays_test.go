package e2e

import (
	"context"
	"errors"
	"strconv"
	"syscall"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/harness/scenario"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store/wal"
)

// relayProcess takes the suite's faults as signals.
type relayProcess struct{ *process }

func (r relayProcess) Stop() error {
	if r.terminate(); r.t.Failed() {
		return errors.New("the relay did not stop cleanly")
	}
	return nil
}

func (r relayProcess) Kill() {
	_ = r.cmd.Process.Kill() // It may have ended already.
	<-r.exited
}

func (r relayProcess) Freeze(context.Context) error { return r.cmd.Process.Signal(syscall.SIGSTOP) }

func (r relayProcess) Resume() { r.signal(syscall.SIGCONT) }

// playOnProcesses gives a scenario three of the shipped command, real signals, and Watermill's stock subscribers.
func playOnProcesses(t *testing.T, db *testenv.Database, url, name string, times, events int, log *wal.Config) {
	t.Helper()
	broker, err := target.FromURL(url)
	require.NoError(t, err)
	broker.OpenSubscriber = func(target.Dial, string) (message.Subscriber, error) { return anyStock(url) }
	broker.DeleteTopic, broker.CreateTopic = nil, func(_ context.Context, topic string) error {
		anyStock.CreateTopic(t, url, topic)
		return nil
	}
	config := scenario.Config{Seed: 1, Events: events, Relays: 3, Rig: rig.Config{Database: pgsandbox.Provider{Config: db.Pool.Config()}, Broker: broker, Patience: testenv.Patience, WAL: log}}
	config.Rig.StartExternalRelay = func(schema string, c forwarder.Config) (rig.Relay, error) {
		return relayProcess{startProcess(t, plainBuild(t), []string{"OUTBOX_DATABASE_URL=" + db.URL, "OUTBOX_BROKER_URL=" + url},
			"relay", "--schema", schema, "--name", c.Name, "--lease-duration", c.LeaseDuration.String(), "--publish-timeout", c.PublishTimeout.String(),
			"--max-attempts", strconv.Itoa(c.MaxAttempts), "--source", map[bool]string{true: "table", false: "wal"}[log == nil])}, nil
	}
	played := scenario.Named(name)
	played.Times = times
	verdict, err := scenario.Run(t.Context(), config, played)
	require.NoError(t, err)
	require.GreaterOrEqual(t, verdict.Delivered, events)
	if name == "crash between acknowledgements" {
		require.Positive(t, verdict.Duplicates)
	}
	t.Logf("%d events, %d duplicates", verdict.Delivered, verdict.Duplicates)
}

func TestRelayProcesses(t *testing.T) {
	onRedisOrEachBroker(t, func(t *testing.T, url string) {
		for name, size := range map[string]struct{ times, events int }{
			"relays join and leave": {3 + *fullLoad/15_000, *fullLoad}, "relay killed": {2 + *fullLoad/30_000, *fullLoad},
			"crash between acknowledgements": {1, 500}, "relay frozen": {1, 500},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				playOnProcesses(t, testenv.NewDatabase(t), url, name, size.times, size.events, nil)
			})
		}
	})
}

func logicalDatabase(t *testing.T) *testenv.Database {
	t.Helper()
	return testenv.DatabaseOn(t, testenv.Own(t, servers.StartPostgres, "wal_level=logical"))
}

// A frozen process keeps its slot, which its successor has to end.
func TestRelayProcessesOnTheWAL(t *testing.T) {
	db := logicalDatabase(t)
	for _, name := range []string{"relay killed", "relay frozen"} {
		playOnProcesses(t, db, redistest.Shared(t).URL(), name, 2, 500, &wal.Config{})
	}
}
