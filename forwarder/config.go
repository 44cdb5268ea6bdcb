package forwarder

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Defaults for the fields of [Config].
const (
	DefaultPollInterval    = 250 * time.Millisecond
	DefaultPublishTimeout  = 10 * time.Second
	DefaultLeaseDuration   = 10 * time.Second
	DefaultMaxBufferBytes  = 32 << 20
	DefaultMaxAttempts     = 10
	DefaultRetryBackoff    = time.Second
	DefaultMaxRetryBackoff = 5 * time.Minute
)

// Config holds a forwarder's settings. The zero value is ready to use. Give every
// relay of one outbox the same settings, apart from Name.
type Config struct {
	// Name identifies this relay in status reports. The default is host:pid.
	Name string
	// TopicPrefix goes before each topic's name at the broker.
	TopicPrefix string
	// PollInterval is the longest pause between looks at the table. It bounds the
	// delay of an event whose notification is missed, or where LISTEN cannot work.
	PollInterval time.Duration
	// PollOnly saves the database connection that LISTEN takes, and leaves
	// polling alone. It is not needed behind a pooler, which is detected.
	PollOnly bool
	// PublishTimeout is how long the broker may take over a batch. After that the
	// outcome is unknown, and the batch is sent again.
	PublishTimeout time.Duration
	// LeaseDuration is how long a crashed or frozen relay's keys wait for another
	// relay. It is at least a second. A short one turns pauses into duplicates.
	LeaseDuration time.Duration
	// MaxBufferBytes caps the events held in memory; one more event may go past it.
	// Copies made for the broker and the garbage collector come on top.
	MaxBufferBytes int
	// MaxAttempts is how often an event may fail, through its own fault, before it
	// becomes a dead letter. Outages and refusing topics do not count.
	MaxAttempts int
	// RetryBackoff is the wait after an event's first failed attempt. It doubles
	// with each one, with jitter, up to MaxRetryBackoff.
	RetryBackoff    time.Duration
	MaxRetryBackoff time.Duration
	// Logger gets a few lines per outage, and never a payload. The default is slog's.
	Logger *slog.Logger

	// firstPollPause follows any activity, and doubles up to PollInterval.
	firstPollPause time.Duration
}

func (c Config) resolve() (Config, error) {
	if c.Name == "" {
		host, _ := os.Hostname() // Without one, the process id will do.
		c.Name = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	c.PollInterval = cmp.Or(c.PollInterval, DefaultPollInterval)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, DefaultPublishTimeout)
	c.LeaseDuration = cmp.Or(c.LeaseDuration, DefaultLeaseDuration)
	c.MaxBufferBytes = cmp.Or(c.MaxBufferBytes, DefaultMaxBufferBytes)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, DefaultMaxAttempts)
	c.RetryBackoff = cmp.Or(c.RetryBackoff, DefaultRetryBackoff)
	c.MaxRetryBackoff = cmp.Or(c.MaxRetryBackoff, max(DefaultMaxRetryBackoff, c.RetryBackoff))
	c.firstPollPause = cmp.Or(c.firstPollPause, time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, cmp.Or(
		printable("Name", c.Name),
		printable("TopicPrefix", c.TopicPrefix),
		atLeast("PollInterval", c.PollInterval, time.Millisecond),
		atLeast("PublishTimeout", c.PublishTimeout, time.Millisecond),
		atLeast("LeaseDuration", c.LeaseDuration, time.Second),
		atLeast("MaxBufferBytes", c.MaxBufferBytes, 1024),
		atLeast("MaxAttempts", c.MaxAttempts, 1),
		atLeast("RetryBackoff", c.RetryBackoff, time.Millisecond),
		atLeast("MaxRetryBackoff", c.MaxRetryBackoff, c.RetryBackoff),
	)
}

func atLeast[T int | time.Duration](field string, value, least T) error {
	if value < least {
		return fmt.Errorf("outbox: %s is %v; use %v or more", field, value, least)
	}
	return nil
}

func printable(field, value string) error {
	const maxBytes = 128
	if len(value) > maxBytes || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("outbox: %s must be up to %d bytes of UTF-8 without control characters", field, maxBytes)
	}
	return nil
}
