package outbox_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachLayerLinksOnlyWhatItNeeds(t *testing.T) {
	const sarama, amqp, redis, pgx, gorm = "IBM/sarama", "amqp091", "go-redis", "jackc/pgx", "gorm.io"
	linked := func(pkg string) string {
		output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", pkg).Output()
		require.NoError(t, err)
		return string(output)
	}
	const module = "github.com/outbox/outbox"
	require.Equal(t, []string{"github.com/google/uuid", module + "/internal/recording", module}, strings.Fields(linked(".")))
	for pkg, forbidden := range map[string][]string{
		"./doctor/finding":          {sarama, amqp, redis, pgx, gorm, "watermill"},
		"./transports":              {sarama, amqp, redis, pgx, gorm},
		"./forwarder":               {sarama, amqp, redis, pgx, gorm},
		"./store":                   {sarama, amqp, redis, gorm, "watermill", "pglogrepl"},
		"./store/wal":               {sarama, amqp, redis, gorm, "watermill"},
		"./inbox":                   {sarama, amqp, redis, gorm},
		"./ormadapter":              {sarama, amqp, redis},
		"./outboxtest":              {sarama, amqp, redis, "testify"},
		"./transports/routing":      {sarama, amqp, redis, pgx},
		"./transports/cloudevents":  {sarama, amqp, redis, pgx, "cloudevents/sdk-go"},
		"./conformance/history":     {sarama, amqp, redis, pgx, gorm, "watermill"},
		"./conformance":             {"testify"},
		"./doctor":                  {sarama, amqp, redis, gorm},
		"./console":                 {sarama, amqp, redis, gorm, "chromedp"},
		"./transports/kafka":        {amqp, redis, pgx},
		"./transports/rabbitmq":     {sarama, redis, pgx},
		"./transports/redisstreams": {sarama, amqp, pgx},
		"./transports/bullmq":       {sarama, amqp, pgx, "watermill-redisstream"},
		"./transports/webhook":      {sarama, amqp, redis, pgx},
		"./transports/sqs":          {sarama, amqp, redis, pgx},
		"./transports/brokers":      {pgx},
		"./cmd/outbox":              {gorm, "mattn/go-sqlite3", "testify"},
		"./store/mysql":             {sarama, amqp, redis, gorm, "watermill"},
		"./store/sqlite":            {sarama, amqp, redis, gorm, "watermill"},
	} {
		packages := linked(pkg)
		if pkg != "./cmd/outbox" {
			require.NotRegexp(t, `go-sql-driver|mattn/go-sqlite3|modernc|glebarez|gorm.io/driver/(mysql|sqlite)`, packages, pkg)
		}
		if pkg != "./cmd/outbox" && pkg != "./transports/sqs" {
			require.NotContains(t, packages, "github.com/aws", pkg)
		}
		for _, name := range forbidden {
			require.NotContains(t, packages, name, pkg)
		}
	}
}
