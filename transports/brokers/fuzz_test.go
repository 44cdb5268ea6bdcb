package brokers_test

import (
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/kafka"
	"github.com/outbox/outbox/transports/rabbitmq"
	"github.com/outbox/outbox/transports/redisstreams"
)

// Open connects to nothing, so any host will do.
func FuzzURL(f *testing.F) {
	for _, seed := range [][2]string{
		{"kafka://u:", "@a.test:9092,[::1]?sasl=scram-sha-512&version=2.8.0"}, {" 'AMQP://u:", "@a.test/%2F?heartbeat=5'"},
		{"rediss://:", "@a.test/2?max_len=10"}, {"amqp://u:", "/x@a.test"}, {"redis://:", "%zz#@a.test"},
		{"valkeys+sentinel://u:", "@a.test,b.test/m/1?sentinel_password=p&wait_replicas=1"},
		{"bullmq://:", "@a.test?attempts=3&backoff=fixed:1s&remove_on_fail=9"}, {"https://u:", "@a.test/hooks?token=t"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "k7Qz9xW"
		raw := before + password + after
		if unescaped, _ := url.QueryUnescape(raw); strings.Contains(raw+unescaped, "file") {
			t.Skip("it would read a file")
		}
		publisher, err := brokers.Open(raw)
		if err == nil {
			require.NoError(t, publisher.Close())
			return
		}
		require.Nil(t, publisher)
		if _, login, _ := strings.Cut(before, "://"); startsPassword.MatchString(login) && strings.Contains(after, "@") {
			require.NotContains(t, err.Error(), password)
		}
	})
}

var startsPassword = regexp.MustCompile(`^\w*:[^@]*$`)

func FuzzPasswordsSurviveEncoding(f *testing.F) {
	f.Add("p@ss:/?#% ,\"'주")
	f.Fuzz(func(t *testing.T, password string) {
		login := "://" + url.UserPassword("u", password+".").String() + "@a.test"
		config, err := kafka.ParseURL("kafka" + login)
		require.NoError(t, err)
		options, _, err := redisstreams.ParseURL("redis" + login)
		require.NoError(t, err)
		settings, err := rabbitmq.ParseURL("amqp" + login)
		require.NoError(t, err)
		require.Equal(t, []string{password + ".", password + ".", "amqp" + login}, []string{config.Sarama.Net.SASL.Password, options.Password, settings.Connection.AmqpURI})
	})
}
