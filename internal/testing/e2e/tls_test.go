package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/brokers"
)

func TestTLSAndLoginsFromTheDatabaseThroughEachBrokerToAConsumer(t *testing.T) {
	server := testenv.Own(t, servers.StartPostgres, "wal_level=logical")
	db := testenv.EmptyDatabase(t, server)
	require.NoError(t, server.DemandTLS(t.Context()))
	plain := db.URL
	unsigned := strings.Replace(plain, "disable", "verify-full&sslrootcert="+server.CertificateFile(), 1)
	secure := unsigned + "&sslcert=" + server.CertificateFile() + "&sslkey=" + server.KeyFile()
	for want, url := range map[string]string{
		"check sslmode":                    plain,
		"unknown authority":                strings.Replace(plain, "disable", "verify-full", 1),
		"valid client certificate":         unsigned,
		"check the user name and password": strings.Replace(secure, "@", "x@", 1),
	} {
		db.URL = url
		output, err := command(t, db, "migrate")
		require.Error(t, err)
		require.Contains(t, output, want)
		require.NotContains(t, output, servers.Password)
	}
	db.URL, db.Pool = secure, testenv.Pool(t, secure)
	succeed(t, db, "migrate")

	kafkaServer, rabbit, redis := kafkatest.Shared(t), rabbitmqtest.Shared(t), redistest.Shared(t)
	for _, url := range []string{
		"kafkas://outbox:" + servers.Password + "@" + kafkaServer.TLSAddress() + "?sasl=scram-sha-512&cacertfile=" + kafkaServer.CertificateFile(),
		rabbit.TLSURL() + "?cacertfile=" + rabbit.CertificateFile(),
		redis.TLSURL() + "?cacertfile=" + redis.CertificateFile() + "&certfile=" + redis.CertificateFile() + "&keyfile=" + redis.KeyFile(),
	} {
		topic := testenv.Name()
		refusal, err := command(t, db, "subscribe", "--broker-url", strings.Replace(url, "@", "x@", 1), "--consumer", topic, "--topic", topic)
		require.Error(t, err)
		require.Contains(t, refusal, "password")
		require.NotContains(t, refusal, servers.Password)
		succeed(t, db, "subscribe", "--broker-url", url, "--consumer", topic, "--topic", topic)

		relay := startRelay(t, secure, url, "--source", "wal")
		db.WaitForCount(1, "outbox_relays WHERE streaming")
		db.Fill(topic, "k", 1, 1)
		subscriber, err := brokers.OpenSubscriber(url, transports.SubscriberConfig{Consumer: topic})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		messages, err := subscriber.Subscribe(ctx, topic)
		require.NoError(t, err)
		msg := <-messages
		require.NotNil(t, msg)
		require.JSONEq(t, `{"n": 1}`, string(msg.Payload))
		msg.Ack()
		cancel()
		require.NoError(t, subscriber.Close())
		relay.terminate()
		require.NotContains(t, relay.Logged(), "not listening")
	}
}
