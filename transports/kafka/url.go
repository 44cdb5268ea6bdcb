package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/internal/support/urls"
)

// Open returns a publisher for a URL. It connects on first use.
//
//	kafka://[user:password@]host[:9092][,host...][?sasl=MECHANISM&client_id=ID&compression=CODEC&version=2.8.0]
//	kafka://...[?max_request_bytes=1000000]
//	kafkas://...[?cacertfile=F&certfile=F&keyfile=F&server_name_indication=NAME]
//
// The mechanism is plain (the default with a user), scram-sha-256 or scram-sha-512.
// The codec is none (the default), gzip, snappy, lz4 or zstd. For OAUTHBEARER, see [Config.TokenSource].
func Open(url string) (*Publisher, error) {
	config, err := ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return New(config)
}

// ParseURL returns the settings that [Open] would use, to adjust and pass to [New].
func ParseURL(raw string) (Config, error) {
	u, err := urls.Parse(raw, "kafka", "kafkas")
	if err != nil {
		return Config{}, err
	}
	if err := u.Allow("sasl", "client_id", "compression", "version", "max_request_bytes"); err != nil {
		return Config{}, err
	}
	if strings.Trim(u.Path, "/") != "" {
		return Config{}, errors.New("the URL has a path; remove it, since each event names its own topic")
	}
	settings := NewSaramaConfig()
	settings.ClientID = cmp.Or(u.Params.Get("client_id"), settings.ClientID)
	codec := strings.ToLower(cmp.Or(u.Params.Get("compression"), "none"))
	if err := settings.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return Config{}, fmt.Errorf("the compression %q is unknown; use none, gzip, snappy, lz4 or zstd", codec)
	}
	if version := u.Params.Get("version"); version != "" {
		if settings.Version, err = sarama.ParseKafkaVersion(version); err != nil {
			return Config{}, fmt.Errorf("the version %q is malformed; write it like 2.8.0", version)
		}
	}
	if settings.Net.TLS.Config, err = u.TLS("kafkas"); err != nil {
		return Config{}, err
	}
	settings.Net.TLS.Enable = settings.Net.TLS.Config != nil
	if u.User != nil || u.Params.Has("sasl") {
		password, _ := u.User.Password()
		if err := useSASL(settings, u.Params.Get("sasl"), u.User.Username(), password); err != nil {
			return Config{}, err
		}
	}
	maxRequestBytes, err := u.Number("max_request_bytes", math.MaxInt32)
	if err != nil {
		return Config{}, err
	}
	return Config{Brokers: u.Addresses(9092), Sarama: settings, MaxRequestBytes: maxRequestBytes}, nil
}
