package forwarder

import "time"

// WithoutPolling leaves wake-ups as the only reason to look at the table.
func WithoutPolling(config Config) Config {
	config.PollInterval, config.firstPollPause = time.Hour, time.Hour
	return config
}
