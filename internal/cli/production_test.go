package cli

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func TestTheCommandFindsThePrimaryAmongItsHosts(t *testing.T) {
	pair, hung := testenv.NewPair(t), testenv.Own(t, redistest.Start)
	db := testenv.DatabaseOn(t, pair.Primary)
	require.NoError(t, pair.StartStandby(t.Context()))
	standby := pair.Other.Address()
	withHosts := func(hosts ...string) string {
		return strings.Replace(db.URL, pair.Primary.Address(), strings.Join(hosts, ","), 1)
	}

	db.Fill(testenv.Name(), "k", 1, 1)
	standbyFirst := *db
	standbyFirst.URL = withHosts(standby, pair.Primary.Address())
	relayAll(t, &standbyFirst, "--broker-url", redistest.Shared(t).URL())

	hung.Freeze() // Any frozen server accepts connections and answers none.
	succeed(t, "status", "--database-url", withHosts(hung.Address(), pair.Primary.Address()))

	for url, want := range map[string]string{
		withHosts(standby):                           "PostgreSQL at " + standby + " is a standby",
		withHosts(standby, testenv.UnusedAddress(t)): "no host in --database-url that answers takes writes",
	} {
		code, _, stderr := run(t.Context(), "status", "--database-url", url)
		require.Equal(t, exitFailure, code)
		require.Contains(t, stderr, want)
	}
	succeed(t, "events", "--database-url", withHosts(standby))
}

func TestARelayStartsWithTheBrokersThatAnswer(t *testing.T) {
	db, late := testenv.NewDatabase(t), testenv.Own(t, redistest.Start)
	late.Kill()
	flowing := testenv.Name()
	relay := func(ctx context.Context, mainURL string) (code int, stderr string) {
		code, _, stderr = run(ctx, "relay", "--database-url", db.URL, "--config", fileWith(t,
			"brokers: {main: '"+mainURL+"', late: '"+late.URL()+"'}\nroutes: [{topic: waiting, to: late}, {topic: '*', to: main}]"))
		return code, stderr
	}
	code, stderr := relay(t.Context(), "redis://"+testenv.UnusedAddress(t))
	require.Equal(t, exitFailure, code)
	require.Regexp(t, `broker "late".*broker "main"`, stderr)

	db.Fill("waiting", "k", 3, 10)
	db.Fill(flowing, "k", 3, 10)
	mainURL := redistest.Shared(t).URL()
	stop := testenv.Background(t, func(ctx context.Context) error {
		code, stderr = relay(ctx, mainURL)
		return nil
	})
	db.WaitForCount(0, "outbox_events WHERE topic = $1", flowing)
	require.NoError(t, late.Start(t.Context()))
	db.WaitUntilDrained()
	stop()
	require.Zero(t, code)
	require.Regexp(t, `starting without a broker.*late`, stderr)
	require.Zero(t, db.Count("outbox_history WHERE attempts > 0"))
}

func TestAnAgeOfZeroIsRefusedForWhatItIs(t *testing.T) {
	code, _, stderr := run(t.Context(), "prune", "--older-than", "0s", "--database-url", testenv.NewDatabase(t).URL)
	require.Equal(t, exitUsage, code)
	require.Contains(t, stderr, "must be longer than zero")
}

func TestTheCommandCanUseTheUnderscoreInCloudEventsHeaders(t *testing.T) {
	db, url, topic := testenv.NewDatabase(t), rabbitmqtest.Shared(t).URL(), testenv.Name()
	subscriber, err := brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "reader"})
	require.NoError(t, err)
	defer subscriber.Close()
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	db.Fill(topic, "k", 1, 1)
	relayAll(t, db, "--broker-url", url, "--cloudevents-source", "/shop", "--cloudevents-underscore")
	require.Equal(t, "/shop", (<-messages).Metadata["cloudEvents_source"])
}
