// Package debezium writes the configuration of Debezium's connector for an outbox.
package debezium

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/outbox/outbox/store"
)

// Connector is a connector's name and settings, in the JSON form that Kafka Connect's REST API takes.
type Connector struct {
	Name   string            `json:"name"`
	Config map[string]string `json:"config"`
}

var (
	// plainName matches the names that need no escaping in Debezium's patterns and lists, and that also
	// fit into the name of a replication slot.
	plainName   = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,53}$`)
	kafkaPrefix = regexp.MustCompile(`^[a-zA-Z0-9._-]*$`)
)

// For returns an outbox's connector, with placeholders for the database's address and login. The connector's heartbeat
// is a query that Debezium runs every few seconds, and that moves sent events to the history table. It must name the
// same table, replication slot and publication as the connector reads, or events that were never sent would count as
// published.
func For(config store.Config, topicPrefix string) (Connector, error) {
	schema, prefix := cmp.Or(config.Schema, "public"), cmp.Or(config.TablePrefix, store.DefaultTablePrefix)
	table, publication := schema+"."+prefix+"events", schema+"_"+prefix+"events"
	if !plainName.MatchString(publication) || !plainName.MatchString(prefix) {
		return Connector{}, fmt.Errorf("%q does not suit Debezium; "+
			"use up to 54 lower-case letters, digits and underscores, or use `outbox relay`", table)
	}
	if !kafkaPrefix.MatchString(topicPrefix) {
		return Connector{}, fmt.Errorf("the topic prefix %q does not suit Kafka; "+
			"use letters, digits, '.', '_' and '-'", topicPrefix)
	}
	slot := publication + "_debezium"
	return Connector{Name: publication, Config: map[string]string{
		"connector.class":   "io.debezium.connector.postgresql.PostgresConnector",
		"database.hostname": "localhost", "database.port": "5432", "database.dbname": "shop",
		"database.user": "debezium", "database.password": "change-me",

		"plugin.name": "pgoutput", "slot.name": slot, "publication.name": publication, "publication.autocreate.mode": "disabled",
		"table.include.list": table, "column.exclude.list": table + ".payload," + table + ".payload_binary",
		"skipped.operations": "u,d,t", "message.prefix.exclude.list": ".*",
		"poll.interval.ms": "10", // With Debezium's default interval, an event would wait for up to half a second.
		"errors.tolerance": "none",

		// If its replication slot is missing, the connector first sends the rows that are still in the events table.
		"snapshot.mode": "when_needed", "snapshot.select.statement.overrides": table,
		"snapshot.select.statement.overrides." + table: "SELECT * FROM " + table + " ORDER BY sequence",

		"topic.prefix": publication, "heartbeat.interval.ms": "5000",
		"heartbeat.action.query": fmt.Sprintf("SELECT %s.%sdebezium_heartbeat('%s', '%s', '7 days')",
			schema, prefix, slot, publication),

		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
		"transforms.outbox.route.by.field":          "topic",
		"transforms.outbox.route.topic.replacement": topicPrefix + "${routedByValue}",
		"transforms.outbox.table.field.event.key":   "aggregate_id", "transforms.outbox.table.field.event.payload": "wire_body",
		"transforms.outbox.table.fields.additional.placement": "id:header:_watermill_message_uuid," +
			"event_type:header,aggregate_type:header," +
			"aggregate_id:header,created_at:header:occurred_at,wire_sequence:header:sequence,schema_version:header," +
			"wire_content_type:header:content-type,traceparent:header,tracestate:header,headers:header",
		"extended.headers.enabled": "false",

		"key.converter":    "org.apache.kafka.connect.storage.StringConverter",
		"header.converter": "org.apache.kafka.connect.storage.StringConverter",
		"value.converter":  "io.debezium.converters.BinaryDataConverter",
		// Heartbeat messages are not binary, so they need a converter of their own.
		"value.converter.delegate.converter.type":                "org.apache.kafka.connect.json.JsonConverter",
		"value.converter.delegate.converter.type.schemas.enable": "false",
	}}, nil
}
