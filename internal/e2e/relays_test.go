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
	"github.com/outbox/outbox/internal/rig"
	"github.com/outbox/outbox/internal/scenario"
	"github.com/outbox/outbox/internal/stock"
	"github.com/outbox/outbox/internal/testenv"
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

// The conformance suite's relays run in the test's process. Here its scenarios get three of the
// shipped command, real signals, and Watermill's stock subscribers.
func TestRelayProcesses(t *testing.T) {
	onEachBroker(t, func(t *testing.T, url string) {
		for name, size := range map[string]struct{ times, events int }{
			"relays join and leave": {10, *fullLoad}, "relay killed": {5, *fullLoad}, "crash between acknowledgements": {1, 2000}, "relay frozen": {1, 2000},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				db := testenv.NewDatabase(t)
				broker, err := target.FromURL(url)
				require.NoError(t, err)
				broker.OpenSubscriber = func(target.Dial, string) (message.Subscriber, error) { return stock.Subscriber(url, "test") }
				broker.DeleteTopic, broker.CreateTopic = nil, func(_ context.Context, topic string) error {
					testenv.CreateTopic(t, url, topic)
					return nil
				}
				config := scenario.Config{Seed: 1, Events: size.events, Relays: 3, Rig: rig.Config{Database: db.Pool.Config(), Broker: broker, Patience: testenv.Patience}}
				config.Rig.StartRelay = func(schema string, c forwarder.Config) (rig.Relay, error) {
					return relayProcess{startProcess(t, plainBuild(t), []string{"OUTBOX_DATABASE_URL=" + db.URL, "OUTBOX_BROKER_URL=" + url},
						"relay", "--schema", schema, "--name", c.Name, "--lease-duration", c.LeaseDuration.String(),
						"--publish-timeout", c.PublishTimeout.String(), "--max-attempts", strconv.Itoa(c.MaxAttempts))}, nil
				}
				played := scenario.Named(name)
				played.Times = size.times
				verdict, err := scenario.Play(t.Context(), config, played)
				require.NoError(t, err)
				require.GreaterOrEqual(t, verdict.Delivered, size.events)
				if name == "crash between acknowledgements" {
					require.Positive(t, verdict.Duplicates)
				}
				t.Logf("%d events, %d duplicates", verdict.Delivered, verdict.Duplicates)
			})
		}
	})
}
