package brokers_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports/brokers"
	"github.com/outbox/outbox/transports/kafka"
	"github.com/outbox/outbox/transports/rabbitmq"
	"github.com/outbox/outbox/transports/redisstreams"
)

func TestURLsAsPeopleTypeThem(t *testing.T) {
	for _, typed := range []string{"%s", "  %s\r\n", `"%s"`, "'%s'", "\ufeff%s", "%s/"} {
		config, err := kafka.ParseURL(fmt.Sprintf(typed, "KAFKA://u:p@ss:%2F@a.test, [::1] ,b.test:1"))
		require.NoError(t, err)
		require.Equal(t, []string{"a.test:9092", "[::1]:9092", "b.test:1"}, config.Brokers)
		require.Equal(t, "p@ss:/", config.Sarama.Net.SASL.Password)

		options, _, err := redisstreams.ParseURL(fmt.Sprintf(typed, "Rediss://:p@a.test/2"))
		require.NoError(t, err)
		require.Equal(t, "a.test:6379 p 2 true", fmt.Sprint(options.Addr, " ", options.Password, " ", options.DB, options.TLSConfig != nil))
	}
	options, settings, err := redisstreams.ParseURL("valkeys://default:p@a.test:25061?wait_replicas=2&wait_disk=true")
	require.NoError(t, err)
	require.NotNil(t, options.TLSConfig)
	require.Equal(t, redisstreams.Config{WaitReplicas: 2, WaitDisk: true}, settings)
	_, _, err = redisstreams.ParseURL("redis+sentinel://a.test/m")
	require.ErrorContains(t, err, "pass it to redisstreams.Open")

	config, err := rabbitmq.ParseURL(" AMQP://u:p@ss@a.test/%2F\n")
	require.NoError(t, err)
	require.Equal(t, "amqp://u:p%40ss@a.test/%2F", config.Connection.AmqpURI)
}

func TestAWrongURLNamesItsCauseAndHidesItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                       "is empty",
		"a.test:9092":                            "has no scheme",
		"u:s3cret@a.test":                        "has no scheme",
		"nats://u:s3cret@a.test":                 `scheme "nats" is unknown; use one of kafka://`,
		"kafka://":                               "host is missing",
		"kafka://a.test,":                        "host is missing",
		"kafka://u:s3cret":                       "host is missing or malformed",
		"kafka://::1":                            "IPv6 address in brackets",
		"kafka://a.test:99999":                   "port is out of range",
		"kafka://a.test/orders":                  "has a path",
		"kafka://a.test?acks=1":                  `parameter "acks" is unknown; the known ones are sasl`,
		"kafka://a.test?sasl=plain":              "needs a user name and a password",
		"kafka://u:s3cret@a.test?sasl=gssapi":    `mechanism "gssapi" is unknown`,
		"kafka://a.test?compression=rar":         `compression "rar" is unknown`,
		"kafka://a.test?version=new":             "write it like 2.8.0",
		"kafka://a.test?version=0.10.2.0":        "1.0.0 or later",
		"kafka://a.test?client_id=a&client_id=b": "more than once",
		"kafka://a.test?cacertfile=ca.pem":       "use the scheme kafkas://",
		"kafkas://a.test?cacertfile=missing.pem": "no such file",
		"kafkas://a.test?cacertfile=brokers.go":  "no PEM certificate",
		"amqps://a.test?certfile=c.pem":          "both URL parameters",
		"amqp://u:123/s3cret@a.test":             "percent-encode",
		"amqp://u:s3cret#1@a.test":               "percent-encode",
		"amqp://u:s3cret?@a.test":                "percent-encode",
		"amqp://u:s3cret%zz@a.test":              "percent-encode",
		"amqp://u:s3cret word@a.test":            "percent-encode",
		"amqp://a.test,b.test":                   "several hosts",
		"amqp://a.test?heartbeat=10s":            "whole number",
		"amqp://a.test?a=%zz":                    "parameters are malformed",
		"redis://s3cret@a.test":                  "redis://:password@host",
		"redis://a.test/orders":                  "database number",
		"redis://a.test?password=s3cret":         `parameter "password" is unknown`,
		"redis://a.test?max_len=-1":              "whole number",
		"redis://a.test?wait_replicas=all":       "whole number",
		"redis://a.test?wait_disk=always":        "true or false",
		"valkey://a.test?cacertfile=ca.pem":      "use the scheme valkeys://",

		"redis+sentinel://:s3cret@a.test,b.test":                      "lacks the name that the Sentinels monitor",
		"redis+sentinel://a.test/m/orders":                            "database number",
		"redis+sentinel://a.test/m?cacertfile=ca.pem":                 "use the scheme rediss+sentinel://",
		"redis+sentinel://a.test/m?sentinel_username=u":               "no sentinel_password",
		"redis+sentinel://a.test/m?sentinel_password=a&s3cret":        "write & as %26",
		"redis+sentinel://a.test/m?sentinel_password=&max_len&s3cret": "parameter 3 (not shown",
		"redis+sentinel://a.test/m?maxlen=1&sentinel_password=s3cret": `parameter "maxlen" is unknown`,
		"redis+sentinel://a.test/m?sentinel_password=s3cret@s3cret":   "percent-encode",
		"redis+sentinel://a.test/m?sentinel_password=s3cret%zz":       "malformed",
		"redis://a.test?sentinel_password=s3cret":                     "only with the scheme redis+sentinel://",
	} {
		publisher, err := brokers.Open(url)
		require.ErrorContains(t, err, want, url)
		require.NotContains(t, err.Error(), "s3cret")
		require.True(t, publisher == nil) //nolint:testifylint // A nil pointer in the interface must not pass.
	}
}
