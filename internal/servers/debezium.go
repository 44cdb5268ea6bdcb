package servers

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
)

// Debezium is one connector on a private Kafka Connect in standalone mode.
type Debezium struct {
	*Process
	port int
}

// Connector is a connector's configuration, as Kafka Connect takes it.
type Connector struct {
	Name   string            `json:"name"`
	Config map[string]string `json:"config"`
}

// ReadConnector fits a configuration for the schema "public" to a database and a schema.
func ReadConnector(text []byte, databaseURL, schema string) (connector Connector, _ error) {
	fitted := strings.NewReplacer("public.", schema+".", "public_", schema+"_").Replace(string(text))
	if err := json.Unmarshal([]byte(fitted), &connector); err != nil {
		return connector, err
	}
	database, err := url.Parse(databaseURL)
	if err != nil {
		return connector, err
	}
	c := connector.Config
	c["database.hostname"], c["database.port"], c["database.dbname"] = database.Hostname(), database.Port(), database.Path[1:]
	c["database.user"], c["database.password"] = database.User.Username(), Password
	return connector, nil
}

// StartDebezium returns once Kafka Connect is up, which is before the connector streams.
// Settings are lines of the worker's properties.
func StartDebezium(ctx context.Context, kafka *Kafka, connector Connector, settings ...string) (*Debezium, error) {
	jar, err := locate("debezium/libs/debezium-connector-postgres-*.jar")
	if err != nil {
		return nil, fmt.Errorf("run scripts/install-servers.sh debezium: %w", err)
	}
	java, err := locate("openjdk/bin/java", "java")
	if err != nil {
		return nil, err
	}
	p, err := newProcess("debezium", nil)
	if err != nil {
		return nil, err
	}
	server := &Debezium{Process: p}
	p.args = []string{java, "-Xms256m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(filepath.Dir(jar), "*"),
		"org.apache.kafka.connect.cli.ConnectStandalone", p.path("worker.properties"), p.path("connector.json")}
	p.ready = func(ctx context.Context) error { return accepting(server.port)(ctx) }
	return server, p.launch(ctx, func() error {
		if err := reservePorts(ctx, &server.port); err != nil {
			return err
		}
		encoded, err := json.Marshal(connector)
		if err != nil {
			return err
		}
		if err := p.write("connector.json", string(encoded)); err != nil {
			return err
		}
		return p.write("worker.properties", fmt.Sprintf(`
bootstrap.servers=%s
listeners=http://%s
offset.storage.file.filename=%s
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
plugin.discovery=service_load
`, kafka.Address(), address(server.port), p.path("offsets"))+strings.Join(settings, "\n"))
	})
}

// Log returns the end of what it has logged.
func (d *Debezium) Log() string { return d.logTail() }
