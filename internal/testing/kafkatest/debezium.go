package kafkatest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/postgres/debezium"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/store"
)

// Debezium is one connector on a private Kafka Connect in standalone mode.
type Debezium struct {
	*servers.Process
	port int
}

// StartDebezium starts a connector for the outbox in the given schema. It returns once Kafka Connect
// is up, which is before the connector streams. Settings are lines of the worker's properties.
func StartDebezium(ctx context.Context, kafka *Server, databaseURL, schema string, settings ...string) (*Debezium, error) {
	connector, err := debezium.For(store.Config{Schema: schema}, "")
	if err != nil {
		return nil, err
	}
	return StartConnector(ctx, kafka, databaseURL, connector, settings...)
}

// StartConnector is [StartDebezium] for any table. It fills in the database's address and login.
func StartConnector(
	ctx context.Context, kafka *Server, databaseURL string, connector debezium.Connector, settings ...string,
) (*Debezium, error) {
	encoded, err := encodeConnector(connector, databaseURL)
	if err != nil {
		return nil, err
	}
	jar, err := servers.Locate("debezium/libs/debezium-connector-postgres-*.jar")
	if err != nil {
		return nil, fmt.Errorf("run scripts/install-servers.sh debezium: %w", err)
	}
	jvm, err := servers.JavaCommand(jar)
	if err != nil {
		return nil, err
	}
	p, err := servers.NewProcess("debezium")
	if err != nil {
		return nil, err
	}
	server := &Debezium{Process: p}
	const mainClass = "org.apache.kafka.connect.cli.ConnectStandalone"
	p.Args = slices.Concat(jvm, []string{mainClass, p.Path("worker.properties"), p.Path("connector.json")})
	p.Ready = func(ctx context.Context) error { return servers.Accepting(server.port)(ctx) }
	return server, p.Launch(ctx, func() error {
		if err := servers.ReservePorts(ctx, &server.port); err != nil {
			return err
		}
		if err := p.Write("connector.json", string(encoded)); err != nil {
			return err
		}
		return p.Write("worker.properties", fmt.Sprintf(`
bootstrap.servers=%s
listeners=http://%s
offset.storage.file.filename=%s
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
plugin.discovery=service_load
`, kafka.Address(), servers.Address(server.port), p.Path("offsets"))+strings.Join(settings, "\n"))
	})
}

// Log returns the end of Kafka Connect's log.
func (d *Debezium) Log() string { return d.LogTail() }

func encodeConnector(connector debezium.Connector, databaseURL string) ([]byte, error) {
	database, err := url.Parse(databaseURL)
	if err != nil {
		return nil, err
	}
	c := connector.Config
	c["database.hostname"] = database.Hostname()
	c["database.port"] = database.Port()
	c["database.dbname"] = database.Path[1:]
	c["database.user"] = database.User.Username()
	c["database.password"] = servers.Password
	return json.Marshal(connector)
}
