package inbox

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/outbox/outbox/internal/support/settings"
)

// Defaults for the fields of [Config].
const (
	DefaultMaxAttempts     = 10
	DefaultRetryBackoff    = time.Second
	DefaultMaxRetryBackoff = 5 * time.Minute
	DefaultPollInterval    = 500 * time.Millisecond
	DefaultRetention       = 90 * 24 * time.Hour
)

// Config holds an inbox's settings. Only Consumer is required.
type Config struct {
	// Consumer names the reader: each name handles an event once. Replicas share one.
	// It has 1 to 100 letters, digits, '.', '_' and '-'. A new name starts with no records.
	Consumer string
	// MaxAttempts is how often a handler may fail on a message before it becomes a dead letter.
	MaxAttempts int
	// RetryBackoff is the wait after a message's first failure. It doubles with each
	// one, with jitter, up to MaxRetryBackoff. Other keys flow meanwhile.
	RetryBackoff    time.Duration
	MaxRetryBackoff time.Duration
	// LetPass handles a key's later messages past its dead letter, giving up their
	// order. By default they are parked until it is retried or discarded.
	LetPass bool
	// PollInterval is the pause between looks for parked messages that are due.
	PollInterval time.Duration
	// Retention is how long records are kept. A copy that arrives later is handled
	// again, so it must outlast the producers' history, from which they can replay.
	Retention time.Duration
	// Logger gets a few lines per failure, with the handler's error. The default is slog's.
	Logger *slog.Logger
}

func (c Config) resolve() (Config, error) {
	c.MaxAttempts = cmp.Or(c.MaxAttempts, DefaultMaxAttempts)
	c.RetryBackoff = cmp.Or(c.RetryBackoff, DefaultRetryBackoff)
	c.MaxRetryBackoff = cmp.Or(c.MaxRetryBackoff, max(DefaultMaxRetryBackoff, c.RetryBackoff))
	c.PollInterval = cmp.Or(c.PollInterval, DefaultPollInterval)
	c.Retention = cmp.Or(c.Retention, DefaultRetention)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("consumer", c.Consumer)
	return c, cmp.Or(
		settings.Consumer(c.Consumer),
		settings.AtLeast("MaxAttempts", c.MaxAttempts, 1),
		settings.AtLeast("RetryBackoff", c.RetryBackoff, time.Millisecond),
		settings.AtLeast("MaxRetryBackoff", c.MaxRetryBackoff, c.RetryBackoff),
		settings.AtLeast("PollInterval", c.PollInterval, time.Millisecond),
		settings.AtLeast("Retention", c.Retention, time.Second),
	)
}
