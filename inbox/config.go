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
	// Consumer names the reading service. Each event is handled once per name, so replicas of a service share a name. It has 1
	// to 100 letters, digits, '.', '_' and '-'. A new name has no records of handled events, so it treats every event as new.
	Consumer string
	// MaxAttempts is how often a handler may fail on a message before the message becomes a dead
	// letter, which is not tried again until an operator retries it.
	MaxAttempts int
	// RetryBackoff is the wait after a message's first failure. It doubles with each further failure,
	// with jitter, up to MaxRetryBackoff. Messages of other keys (aggregates) are handled meanwhile.
	RetryBackoff    time.Duration
	MaxRetryBackoff time.Duration
	// LetPass lets a key's later messages be handled while an earlier one is a dead letter, giving up their order.
	// By default they are parked (set aside in the database) until the dead letter is retried or discarded.
	LetPass bool
	// HandlerTimeout is how long a handler may run on a message, or on a batch. Then its context ends, its
	// transaction is rolled back, and the message has spent an attempt. By default there is no limit, and
	// a handler that has run for 30 seconds is logged with its event.
	HandlerTimeout time.Duration
	// PollInterval is the pause between looks for parked messages that are due.
	PollInterval time.Duration
	// Retention is how long the record of a handled event is kept. A copy of the event that arrives after that is handled
	// again. So Retention must be longer than producers keep their published events, which they can send again by a replay.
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
		settings.AtLeast("HandlerTimeout", c.HandlerTimeout, 0),
		settings.AtLeast("PollInterval", c.PollInterval, time.Millisecond),
		settings.AtLeast("Retention", c.Retention, time.Second),
	)
}
