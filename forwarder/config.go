package forwarder

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/outbox/outbox/internal/support/settings"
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
	DefaultRetention       = 7 * 24 * time.Hour
)

// Special values of [Config.Retention].
const (
	// KeepForever turns pruning off.
	KeepForever time.Duration = math.MaxInt64
	// KeepNothing deletes events as they are published. What is in history all the
	// same, such as discarded events, is kept for [DefaultRetention].
	KeepNothing time.Duration = -1
)

// Limits on [Config.Topics].
const (
	MaxWeight         = 100
	MaxWeightedTopics = 100
)

// TopicConfig holds one topic's settings.
type TopicConfig struct {
	// Weight, from 1 to [MaxWeight], has the topic read apart from the others, so that
	// it never waits behind their backlog. When several have one, each gets batches in
	// proportion; all topics without a weight count together as 1. Each weighted topic
	// costs a query per poll.
	Weight int
	// LetPass sends a key's later events past its dead letter, giving up their order.
	// By default they wait until it is retried or discarded.
	LetPass bool
}

// DeadLetter is an event that the forwarder has given up on.
type DeadLetter struct {
	ID                       uuid.UUID
	Topic, AggregateID, Type string
	Attempts                 int
	LastError                string
}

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
	// What an event has over 4 MiB counts four times, so by default one of 10 MiB is
	// sent before more is read. Other copies for the broker, and garbage, come on top,
	// and up to half as much again for reading the WAL.
	MaxBufferBytes int
	// MaxAttempts is how often an event may fail, through its own fault, before it
	// becomes a dead letter. Outages and refusing topics do not count.
	MaxAttempts int
	// RetryBackoff is the wait after an event's first failed attempt. It doubles
	// with each one, with jitter, up to MaxRetryBackoff.
	RetryBackoff    time.Duration
	MaxRetryBackoff time.Duration
	// Topics holds the settings of particular topics, named without TopicPrefix.
	Topics map[string]TopicConfig
	// Retention is how long history is kept: at least a second, [KeepNothing] or
	// [KeepForever]. The shortest among the running relays wins.
	Retention time.Duration
	// OnDeadLetter is called once each dead letter is stored, one call at a time. It
	// should be quick: when a thousand calls are waiting, so does delivery. A crash can
	// lose a call, so alert on the stored state too.
	OnDeadLetter func(context.Context, DeadLetter)
	// MeterProvider and TracerProvider default to OpenTelemetry's global ones.
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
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
	c.Retention = cmp.Or(c.Retention, DefaultRetention)
	c.Topics = maps.Clone(c.Topics)
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, cmp.Or(
		printable("Name", c.Name),
		printable("TopicPrefix", c.TopicPrefix),
		settings.AtLeast("PollInterval", c.PollInterval, time.Millisecond),
		settings.AtLeast("PublishTimeout", c.PublishTimeout, time.Millisecond),
		settings.AtLeast("LeaseDuration", c.LeaseDuration, time.Second),
		settings.AtLeast("MaxBufferBytes", c.MaxBufferBytes, 1024),
		settings.AtLeast("MaxAttempts", c.MaxAttempts, 1),
		settings.AtLeast("RetryBackoff", c.RetryBackoff, time.Millisecond),
		settings.AtLeast("MaxRetryBackoff", c.MaxRetryBackoff, c.RetryBackoff),
		settings.AtLeast("Retention", c.historyAge(), time.Second),
		checkTopics(c.Topics),
	)
}

// historyAge is the age at which history is pruned.
func (c Config) historyAge() time.Duration {
	if c.Retention == KeepNothing {
		return DefaultRetention
	}
	return c.Retention
}

func checkTopics(topics map[string]TopicConfig) error {
	weighted := 0
	for name, topic := range topics {
		if name == "" || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
			return fmt.Errorf("outbox: %q in Topics is not a topic's name", name)
		}
		if topic.Weight < 0 || topic.Weight > MaxWeight {
			return fmt.Errorf("outbox: the weight of topic %q is %d; use 1 to %d", name, topic.Weight, MaxWeight)
		}
		weighted += min(topic.Weight, 1)
	}
	if weighted > MaxWeightedTopics {
		return fmt.Errorf("outbox: %d topics have a weight; the limit is %d", weighted, MaxWeightedTopics)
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
