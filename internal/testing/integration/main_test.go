package integration

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/redisstreams"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var errRollBack = errors.New("roll back")

// fakeBroker is a transport that is always up, and gives each message the outcome that publish returns.
type fakeBroker struct {
	system  string
	publish func(transports.Message) error
}

func (b fakeBroker) Traits() transports.Traits { return transports.Traits{System: b.system} }
func (fakeBroker) Ping(context.Context) error  { return nil }

func (b fakeBroker) PublishBatch(_ context.Context, messages []transports.Message) (outcomes []error) {
	for _, m := range messages {
		outcomes = append(outcomes, b.publish(m))
	}
	return outcomes
}

// openRedis opens a publisher that is closed at the end of the test.
func openRedis(t *testing.T, url string) transports.Transport {
	t.Helper()
	publisher, err := redisstreams.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, publisher.Close()) })
	return publisher
}

// openGORM opens a quiet handle that is closed at the end of the test.
func openGORM(t *testing.T, dialect gorm.Dialector, config gorm.Config) (*gorm.DB, *sql.DB) {
	t.Helper()
	config.Logger = logger.Discard
	db, err := gorm.Open(dialect, &config)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return db, pool
}
