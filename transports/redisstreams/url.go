package redisstreams

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/urls"
)

// Open returns a publisher for a URL. It connects on first use.
//
//	redis://[[user]:password@]host[:6379][/database][?max_len=N]
//	rediss://...[?cacertfile=F&certfile=F&keyfile=F&server_name_indication=NAME]
func Open(url string) (*Publisher, error) {
	options, config, err := ParseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	publisher, err := New(redis.NewClient(options), config)
	if err != nil {
		return nil, err
	}
	publisher.ownsClient = true
	return publisher, nil
}

// ParseURL returns the client options and settings that [Open] would use.
func ParseURL(raw string) (*redis.Options, Config, error) {
	var config Config
	u, err := urls.Parse(raw, "redis", "rediss")
	if err != nil {
		return nil, config, err
	}
	if err := u.Allow("max_len"); err != nil {
		return nil, config, err
	}
	if len(u.Hosts) > 1 {
		return nil, config, errors.New("the URL has several hosts; give one, or pass a cluster or Sentinel client to redisstreams.New")
	}
	if config.MaxLen, err = u.Number("max_len", math.MaxInt32); err != nil {
		return nil, config, err
	}
	options := &redis.Options{
		Addr:     u.Addresses(6379)[0],
		Username: u.User.Username(),
		// The client would replay a batch after a lost reply. Retries are the forwarder's.
		MaxRetries:            -1,
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
		ReadTimeout:           time.Minute,
	}
	var hasPassword bool
	if options.Password, hasPassword = u.User.Password(); options.Username != "" && !hasPassword {
		return nil, config, errors.New("the URL has a user name and no password; write redis://:password@host or redis://user:password@host")
	}
	if database := strings.Trim(u.Path, "/"); database != "" {
		if options.DB, err = strconv.Atoi(database); err != nil || options.DB < 0 {
			return nil, config, errors.New("the URL's path must be a database number, such as /0")
		}
	}
	options.TLSConfig, err = u.TLS("rediss")
	return options, config, err
}
