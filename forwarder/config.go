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
	// KeepForever never deletes events from history, the table that keeps them after they are published.
	KeepForever time.Duration = math.MaxInt64
	// KeepNothing deletes events as they are published. Events that reach history in another way, such as
	// by an operator discarding them, are kept for [DefaultRetention].
	KeepNothing time.Duration = -1
)

// Limits on [Config.Topics].
const (
	MaxWeight         = 100
	MaxWeightedTopics = 100
)

// TopicConfig holds one topic's settings.
type TopicConfig struct {
	// Weight, from 1 to [MaxWeight], has the topic read apart from the others, so that it never waits behind their
	// backlog. When several topics have a backlog, each gets batches in proportion to its weight, and all topics without
	// a weight count together as 1. The default is no weight. Each weighted topic costs a query per poll.
	Weight int
	// LetPass sends the later events of a key (a topic and an aggregate id) even though an earlier one has become
	// a [DeadLetter], giving up their order. By default they wait until the dead letter is retried or discarded.
	LetPass bool
}

// DeadLetter is an event that the forwarder has given up on.
type DeadLetter struct {
	ID                       uuid.UUID
	Topic, AggregateID, Type string
	// Attempts counts the failures that the event was to blame for, and LastError is the error text of the latest failure.
	Attempts  int
	LastError string
	// Tenant is the event's schema, if a [TenantForwarder] has given up on it.
	Tenant string
}

// Config holds a forwarder's settings. The zero value is ready to use. Give every relay (running forwarder)
// of one outbox the same settings, apart from Name.
type Config struct {
	// Name identifies this relay in status reports. The default is host:pid.
	Name string
	// TopicPrefix goes before each topic's name at the broker. The default is none.
	// Under [NewForTenants], "{tenant}" in it stands for the tenant's schema.
	TopicPrefix string
	// PollInterval is the longest pause between looks at the table. It bounds the delay of an event whose notification is
	// missed, or of every event where LISTEN cannot work. The default is 250 ms. A relay that is idle makes a query in
	// each interval. It also looks for keys that were set aside, as after a failure, and are due to be read again: in each
	// interval while it expects one, otherwise in every fourth, and at least every second.
	PollInterval time.Duration
	// PollOnly saves the database connection that LISTEN takes. The cost is that an event may wait for up to PollInterval.
	// By default the relay listens. Behind a connection pooler it finds out that it cannot, so PollOnly is not needed there.
	PollOnly bool
	// PublishTimeout is how long the broker may take over a batch. After that the outcome is unknown, and
	// the batch is sent again. The default is 10 s. A short time-out turns a slow broker into duplicates,
	// and a long one can delay the relay's shutdown by its full length.
	PublishTimeout time.Duration
	// LeaseDuration is how long a relay's claim on its keys, its lease, lasts without renewal, and so how
	// long a crashed or frozen relay's keys wait for another relay. The default is 10 s, and the least is a
	// second. With a short lease, a brief stall of the process lets another relay take over and send
	// duplicates. Renewing costs a query every tenth of the duration, and at least every second.
	LeaseDuration time.Duration
	// MaxBufferBytes caps the events held in memory; one more event may go past it. The default is 32 MiB, and the least
	// is 1 KiB. A batch is at most a quarter of the cap, so a small cap costs throughput.
	//
	// Each byte of an event beyond 4 MiB counts four times, to allow for the copies that the broker's client makes. So by
	// default an event of 10 MiB fills the buffer, and is sent before more is read. The cap does not cover the client's
	// other copies or uncollected garbage. A store that reads the write-ahead log may use up to half of the cap on top.
	MaxBufferBytes int
	// MaxAttempts is how often an event may fail, through its own fault, before it becomes a dead letter.
	// Failures in an outage, or because the broker refuses the whole topic, do not count. The default is
	// 10. The later events of the key wait through all the attempts.
	MaxAttempts int
	// RetryBackoff is the wait after an event's first failed attempt, during which its key is not sent. The wait doubles
	// with each attempt, with jitter. The default is a second.
	RetryBackoff time.Duration
	// MaxRetryBackoff is the longest wait between attempts, and so the longest that a key stays stopped once its event
	// would go through. The default is 5 minutes, or RetryBackoff if that is longer.
	MaxRetryBackoff time.Duration
	// Topics holds the settings of particular topics, named without TopicPrefix. Other topics have the zero [TopicConfig].
	Topics map[string]TopicConfig
	// Retention is how long published events are kept in history: at least a second, [KeepNothing] or [KeepForever].
	// The default is 7 days. History costs a second write of each event, and the space for it. The shortest retention
	// among the running relays wins.
	Retention time.Duration
	// OnDeadLetter, if set, is called once each dead letter is stored, one call at a time. It should be
	// quick: when a thousand calls are waiting, delivery stops until there is room. A crash can lose a
	// call, so alert on the dead letters in the store too.
	OnDeadLetter func(context.Context, DeadLetter)
	// MeterProvider and TracerProvider default to OpenTelemetry's global ones, which record nothing until a program
	// sets them. Metrics cost a measurement for each event, and tracing a span for each event that carries a trace.
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	// Logger gets a few lines per outage, and never a payload. The default is [slog.Default].
	Logger *slog.Logger

	// firstPollPause is the pause after a poll that no notification is expected to follow. Only tests set it.
	firstPollPause time.Duration
}

// resolve returns the settings with the defaults filled in, and an error for the first setting that is not valid.
func (c Config) resolve() (Config, error) {
	if c.Name == "" {
		host, _ := os.Hostname() // If the host has no name, the process id will do.
		c.Name = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	c.PollInterval = cmp.Or(c.PollInterval, DefaultPollInterval)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, DefaultPublishTimeout)
	c.LeaseDuration = cmp.Or(c.LeaseDuration, DefaultLeaseDuration)
	c.MaxBufferBytes = cmp.Or(c.MaxBufferBytes, DefaultMaxBufferBytes)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, DefaultMaxAttempts)
	c.RetryBackoff = cmp.Or(c.RetryBackoff, DefaultRetryBackoff)
	c.MaxRetryBackoff = cmp.Or(c.MaxRetryBackoff, max(DefaultMaxRetryBackoff, c.RetryBackoff))
	c.firstPollPause = cmp.Or(c.firstPollPause, pollSpacing)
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
		checkPrintable("Name", c.Name),
		checkPrintable("TopicPrefix", c.TopicPrefix),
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
		if topic.Weight > 0 {
			weighted++
		}
	}
	if weighted > MaxWeightedTopics {
		return fmt.Errorf("outbox: %d topics have a weight; the limit is %d", weighted, MaxWeightedTopics)
	}
	return nil
}

func checkPrintable(field, value string) error {
	const maxBytes = 128
	if len(value) > maxBytes || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("outbox: %s must be up to %d bytes of UTF-8 without control characters", field, maxBytes)
	}
	return nil
}
