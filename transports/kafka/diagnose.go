package kafka

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

const check = examine.Check("kafka")

// Diagnose implements [transports.Diagnoser]. It looks for settings of these topics that can lose acknowledged events,
// and for quotas that apply to this client. It creates no topic.
func (p *Publisher) Diagnose(ctx context.Context, topics []string) []finding.Finding {
	result := make(chan []finding.Finding, 1)
	go func() { result <- p.diagnose(topics) }()
	select {
	case findings := <-result:
		return findings
	case <-ctx.Done():
		return []finding.Finding{check.Skip("run the doctor again", "the cluster did not answer in time")}
	}
}

// diagnose does the work of Diagnose, with calls that sarama gives no way to cancel.
func (p *Publisher) diagnose(topics []string) []finding.Finding {
	broker, err := p.connectToAny()
	if err != nil {
		return []finding.Finding{check.Skip("mend the connection and run the doctor again", "%v", classify(err))}
	}
	defer broker.Close()
	findings, err := p.diagnoseTopics(broker, topics)
	switch {
	case len(topics) == 0:
		findings = append(findings, check.Skip("name the topics with --topic", "no topic is known yet"))
	case hasErrorCode(err, sarama.ErrTopicAuthorizationFailed):
		const cure = "allow this user DescribeConfigs on the topics, and run the doctor again"
		findings = append(findings, check.Skip(cure, "%v", err))
	case err != nil:
		findings = append(findings, check.Skip("run the doctor again, or check the topics' settings by hand", "%v", err))
	}
	findings = check.OrOK(findings, "%d topics can each lose a broker without losing events", len(topics))
	return append(findings, diagnoseQuotas(broker, p.client.Config())...)
}

// connectToAny opens a connection to the first broker that accepts one. The client's own connections are not used,
// since a broker may have closed them for being idle.
func (p *Publisher) connectToAny() (broker *sarama.Broker, err error) {
	err = sarama.ErrOutOfBrokers
	for _, address := range p.addresses() {
		if broker, err = p.connect(address); err == nil {
			break
		}
	}
	return broker, err
}

// diagnoseTopics checks each topic. If a request fails, it returns the findings so far with the error.
func (p *Publisher) diagnoseTopics(broker *sarama.Broker, topics []string) (findings []finding.Finding, err error) {
	var legal []string
	for _, topic := range topics {
		if isLegalName(topic) {
			legal = append(legal, topic)
		} else {
			findings = append(findings, check.Fail(renameCure, "topic %q: %v", topic, errIllegalName))
		}
	}
	if len(legal) == 0 {
		return findings, nil // A metadata request with an empty list of topics would ask about every topic.
	}
	request := sarama.NewMetadataRequest(p.client.Config().Version, legal)
	request.AllowAutoTopicCreation = false
	metadata, err := broker.GetMetadata(request)
	if err != nil {
		return findings, err
	}
	for _, topic := range metadata.Topics {
		if !errors.Is(topic.Err, sarama.ErrNoError) {
			cure := cmp.Or(topicCures[topic.Err], "if it lasts, check the cluster")
			if errors.Is(topic.Err, sarama.ErrUnknownTopicOrPartition) {
				cure = "create it with replication factor 3 and min.insync.replicas=2, and allow this user to write to it"
			}
			findings = append(findings, check.Fail(cure, "topic %q: %v", topic.Name, topic.Err))
			continue
		}
		settings, err := p.topicSettings(broker, topic.Name)
		if err != nil {
			return findings, err
		}
		findings = append(findings, diagnoseTopic(topic, settings)...)
	}
	return findings, nil
}

func (p *Publisher) topicSettings(broker *sarama.Broker, topic string) (map[string]string, error) {
	request := &sarama.DescribeConfigsRequest{Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic}}}
	if p.client.Config().Version.IsAtLeast(sarama.V1_1_0_0) {
		request.Version = 1
	}
	response, err := broker.DescribeConfigs(request)
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, resource := range response.Resources {
		if resource.ErrorCode != 0 {
			return nil, sarama.KError(resource.ErrorCode)
		}
		for _, entry := range resource.Configs {
			settings[entry.Name] = entry.Value
		}
	}
	return settings, nil
}

// diagnoseTopic checks one topic's partitions and settings for what stops events or can lose acknowledged ones.
func diagnoseTopic(topic *sarama.TopicMetadata, settings map[string]string) (findings []finding.Finding) {
	minInSync, _ := strconv.Atoi(settings["min.insync.replicas"]) // A missing value counts as 0, which is too low.
	// replicas ends as the lowest replication factor of any partition, if that is below the 3 that is advised.
	replicas := 3
	stuck := 0
	for _, partition := range topic.Partitions {
		replicas = min(replicas, len(partition.Replicas))
		if partition.Leader < 0 || len(partition.Isr) < min(minInSync, len(partition.Replicas)) {
			stuck++
		}
	}
	if stuck > 0 {
		findings = append(findings, check.Fail("bring its brokers back",
			"topic %q has %d partitions without a leader or enough replicas in sync", topic.Name, stuck))
	}
	if replicas < 3 {
		findings = append(findings, check.Warn("raise its replication factor to 3",
			"topic %q has replication factor %d, so losing a broker loses events or stops it", topic.Name, replicas))
	}
	if minInSync < 2 {
		findings = append(findings, check.Warn("set min.insync.replicas=2",
			"topic %q has min.insync.replicas=%d, so one copy can count as acknowledged", topic.Name, minInSync))
	}
	if settings["unclean.leader.election.enable"] == "true" {
		findings = append(findings, check.Warn("set unclean.leader.election.enable=false",
			"topic %q can elect a leader that lacks acknowledged events", topic.Name))
	}
	if strings.Contains(settings["cleanup.policy"], "compact") {
		findings = append(findings, check.Warn("unless that is meant, set cleanup.policy=delete",
			"topic %q is compacted, which keeps only each key's last event", topic.Name))
	}
	return findings
}
