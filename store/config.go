package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
)

const (
	// DefaultTablePrefix gives the names outbox_events, outbox_log and so on.
	DefaultTablePrefix = "outbox_"
	// DefaultMaxPayloadBytes leaves room for headers within Kafka's default message limit, which is the
	// lowest among the supported brokers.
	DefaultMaxPayloadBytes = 1_000_000
)

// Config holds a store's settings. The zero value is ready to use.
type Config struct {
	// Schema holds the tables, and is created if need be. Letter case matters. By
	// default the connection's search_path decides, which usually means "public".
	// On MySQL it names a database, by default the connection's. SQLite has none.
	Schema string
	// TablePrefix starts the name of every table and function: up to 32 lower-case
	// letters, digits and underscores. The default is [DefaultTablePrefix].
	TablePrefix string
	// MaxPayloadBytes is the largest payload that enqueue accepts. The default is
	// [DefaultMaxPayloadBytes] and the ceiling [outbox.MaxPayloadBytes]. Raise the
	// broker's limit first, or large events become dead letters.
	MaxPayloadBytes int
	// LockKeys makes enqueue lock its aggregate ids until the transaction ends, so that the events of one aggregate's
	// concurrent writers are published in commit order. It is not needed if the writers lock or write the aggregate's
	// row first. The cost: ids share 1024 locks, so unrelated writers sometimes wait, and transactions that enqueue in
	// several calls can deadlock. Transactions that enqueue in a single call cannot deadlock on these locks.
	// SQLite has one writer at a time, and so needs none.
	LockKeys bool
	// Validators see each event before it is written. An error from one refuses the whole call and
	// leaves the transaction usable. Package sensitive provides a validator.
	Validators []outbox.Validator
}

// resolve fills in the defaults, and checks the settings.
func (c Config) resolve() (Config, error) {
	names, err := driver.ResolveNames(c.Schema, c.TablePrefix)
	c.TablePrefix = names.TablePrefix
	c.MaxPayloadBytes = cmp.Or(c.MaxPayloadBytes, DefaultMaxPayloadBytes)
	switch {
	case err != nil:
		return c, err
	case slices.ContainsFunc(c.Validators, func(v outbox.Validator) bool { return v == nil }):
		return c, errors.New("outbox: Validators has a nil function")
	case c.MaxPayloadBytes < 0 || c.MaxPayloadBytes > outbox.MaxPayloadBytes:
		return c, fmt.Errorf("outbox: MaxPayloadBytes is %d; use 1 to %d", c.MaxPayloadBytes, outbox.MaxPayloadBytes)
	}
	return c, nil
}

func (c Config) tables() postgres.Tables {
	return postgres.Tables{Schema: c.Schema, Prefix: c.TablePrefix}
}

func (c Config) forDriver() driver.Config {
	return driver.Config{Schema: c.Schema, TablePrefix: c.TablePrefix, MaxPayloadBytes: c.MaxPayloadBytes, LockKeys: c.LockKeys}
}
