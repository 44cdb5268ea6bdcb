package kafka_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/kafka"
)

const (
	requestCap   = 100_000
	idleTimeout  = 3 * time.Second
	loginTimeout = 2 * time.Second
)

// A managed service caps requests, closes idle connections and ends logins. So does this server.
func TestOnAStrictService(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, kafkatest.Start, fmt.Sprint("socket.request.max.bytes=", requestCap),
		fmt.Sprint("connections.max.idle.ms=", idleTimeout.Milliseconds()),
		fmt.Sprint("connections.max.reauth.ms=", loginTimeout.Milliseconds()))
	for name, test := range map[string]func(*testing.T, *kafkatest.Server){
		"requests stay under a cap":              testRequestCap,
		"an idle publisher goes on":              testIdlePublisher,
		"a closed subscription is no outage":     testClosedSubscription,
		"tokens log in, and renew their login":   testTokens,
		"a token's failure is named, without it": testBadTokens,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

func testRequestCap(t *testing.T, server *kafkatest.Server) {
	topics := []string{topicOn(t, server, 4), topicOn(t, server, 4)}
	var messages []transports.Message
	for i := range 600 {
		noise := make([]byte, i%7*500) // No codec makes it shorter.
		_, _ = rand.Read(noise)
		messages = append(messages, tt.Message(topics[i%2], strconv.Itoa(i%25), string(noise)))
	}
	uncapped := errors.Join(tt.Send(t, underTest.Open(t, server.URL()), messages...)...)
	require.ErrorIs(t, uncapped, transports.ErrUnavailable)
	require.ErrorContains(t, uncapped, "set max_request_bytes")
	require.NotContains(t, uncapped.Error(), "TLS")

	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		publisher := underTest.Open(t, fmt.Sprintf("%s?max_request_bytes=%d&compression=%s", server.URL(), requestCap, codec))
		require.NoError(t, errors.Join(tt.Send(t, publisher, messages...)...), codec)
		outcomes := tt.Send(t, publisher, tt.Message(topics[0], "a", strings.Repeat("x", requestCap)),
			tt.Message(topics[0], "a", "{}"), tt.Message(topics[0], "b", strings.Repeat("x", requestCap*98/100)))
		tt.RequireOutcomes(t, outcomes, transports.ErrRejected, transports.ErrNotSent, nil)
		require.ErrorContains(t, outcomes[0], "max_request_bytes")
	}
	_, err := kafka.Open(server.URL() + "?max_request_bytes=1000")
	require.ErrorContains(t, err, "at least 4096")
}

// awaitIdleClose returns once the server has closed a connection that was opened now and never used.
func awaitIdleClose(t *testing.T, server *kafkatest.Server) {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Address())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}

func testIdlePublisher(t *testing.T, server *kafkatest.Server) {
	known, unknown := topicOn(t, server, 1), topicOn(t, server, 1)
	publishers := []transports.Publisher{underTest.Open(t, server.URL()), underTest.Open(t, server.URL()), underTest.Open(t, server.URL())}
	for _, publisher := range publishers {
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(known, "k", "before")), nil)
	}
	// Each of the server's network threads closes its own, so one close alone proves too little.
	awaitIdleClose(t, server)
	awaitIdleClose(t, server)
	tt.RequireOutcomes(t, tt.Send(t, publishers[0], tt.Message(known, "k", "after")), nil)
	tt.RequireOutcomes(t, tt.Send(t, publishers[1], tt.Message(unknown, "k", "after")), nil)
	require.Contains(t, diagnose(t, publishers[2], known), "replication factor 1")
	_, messages := underTest.Subscribe(t, server.URL(), known, known)
	tt.Expect(t, messages, "before", "before", "before", "after")
}

func testClosedSubscription(t *testing.T, server *kafkatest.Server) {
	topic := topicOn(t, server, 1)
	config, err := kafka.ParseURL(server.URL())
	require.NoError(t, err)
	// With a message in hand and a full buffer it stops fetching, which leaves a connection idle.
	config.Sarama.ChannelBufferSize = 0
	config.Sarama.Consumer.MaxWaitTime = 50 * time.Millisecond
	var log testenv.Log
	subscriber, err := kafka.NewSubscriber(config,
		transports.SubscriberConfig{Consumer: topic, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	defer subscriber.Close()
	publisher := underTest.Open(t, server.URL())
	tt.Publish(t, publisher, topic, "k", "1", "2", "3")
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	inHand := tt.Next(t, messages)
	awaitIdleClose(t, server)
	awaitIdleClose(t, server)
	inHand.Ack()
	tt.Publish(t, publisher, topic, "k", "last")
	for msg := tt.Next(t, messages); string(msg.Payload) != "last"; msg = tt.Next(t, messages) {
		msg.Ack()
	}
	require.Contains(t, log.Logged(), "reconnecting")
	require.NotRegexp(t, "WARN|TLS", log.Logged())
}

// unsignedJWT is a token that Kafka's default validator takes until it expires.
func unsignedJWT(expiry time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"relay","exp":%d}`, expiry.Unix())) + "."
}

func withTokens(t *testing.T, url string, source kafka.TokenSource) (*kafka.Publisher, *kafka.Subscriber) {
	t.Helper()
	config, err := kafka.ParseURL(url)
	require.NoError(t, err)
	config.TokenSource = source
	publisher, err := kafka.New(config)
	require.NoError(t, err)
	subscriber, err := kafka.NewSubscriber(config, transports.SubscriberConfig{Consumer: testenv.Name()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(publisher.Close(), subscriber.Close())) })
	return publisher, subscriber
}

func testTokens(t *testing.T, server *kafkatest.Server) {
	var calls atomic.Int32
	source := func(context.Context) (sarama.AccessToken, error) {
		calls.Add(1)
		return sarama.AccessToken{Token: unsignedJWT(time.Now().Add(time.Hour)) + "\n"}, nil
	}
	topic, url := topicOn(t, server, 1), "kafkas://"+server.TLSAddress()+"?cacertfile="+server.CertificateFile()
	publisher, subscriber := withTokens(t, url, source)
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", "first")), nil)
	loggedIn, before := time.Now(), calls.Load()
	testenv.WaitFor(t, "the first login to be over", func() bool {
		tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message(topic, "k", "later")), nil)
		return time.Since(loggedIn) > loginTimeout*3/2
	})
	require.Greater(t, calls.Load(), before)
	messages, err := subscriber.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	tt.Expect(t, messages, "first", "later")
}

func testBadTokens(t *testing.T, server *kafkatest.Server) {
	expired := unsignedJWT(time.Now().Add(-time.Hour))
	for _, test := range []struct {
		token string
		err   error
		want  string
	}{
		{token: expired, want: "or the token"},
		{token: "not a \x01 JWT s3cret", want: "or the token"},
		{token: "", want: "the token source failed: its token is empty"},
		{token: expired, err: io.EOF, want: "the token source failed: EOF"},
	} {
		publisher, subscriber := withTokens(t, "kafka://"+server.SASLAddress(), func(context.Context) (sarama.AccessToken, error) {
			return sarama.AccessToken{Token: test.token}, test.err
		})
		_, subscribing := subscriber.Subscribe(t.Context(), "any")
		for _, err := range []error{publisher.Ping(t.Context()), tt.Send(t, publisher, tt.Message("any", "k", "{}"))[0], subscribing} {
			require.ErrorIs(t, err, transports.ErrUnavailable)
			require.ErrorContains(t, err, test.want)
			require.NotRegexp(t, "TLS|s3cret|"+strings.Split(expired, ".")[1], err.Error())
		}
	}
}

func TestTokensAreRefusedWhereTheyCannotWork(t *testing.T) {
	t.Parallel()
	_, err := kafka.Open("kafka://user:s3cret@a.test?sasl=OAuthBearer")
	require.ErrorContains(t, err, "set TokenSource")
	require.NotContains(t, err.Error(), "s3cret")
	config, err := kafka.ParseURL("kafka://user:s3cret@a.test")
	require.NoError(t, err)
	config.TokenSource = func(context.Context) (sarama.AccessToken, error) { return sarama.AccessToken{}, nil }
	_, err = kafka.New(config)
	require.ErrorContains(t, err, "both a user and a TokenSource")
	_, err = kafka.New(kafka.Config{Client: client(t), TokenSource: config.TokenSource})
	require.ErrorContains(t, err, "set Brokers")
}
