package kafka

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/doctor/finding"
)

const consumerByteRate = "consumer_byte_rate"

// quotaWindowSeconds is how many seconds' worth of a quota Kafka lets through at once, by default.
const quotaWindowSeconds = 10

// quotaEffects lists the quotas that can slow a relay or a consumer.
var quotaEffects = []struct{ key, effect string }{
	{"producer_byte_rate", "the bytes a second that relays may send to each broker"},
	{consumerByteRate, "the bytes a second that consumers may read from each broker"},
	{"request_percentage", "the share of each broker's time that requests may take"},
}

// diagnoseQuotas returns a warning for each quota that applies to this client's user and client id.
func diagnoseQuotas(broker *sarama.Broker, settings *sarama.Config) (findings []finding.Finding) {
	response, err := broker.DescribeClientQuotas(sarama.NewDescribeClientQuotasRequest(settings.Version, nil, false))
	if err == nil && !errors.Is(response.ErrorCode, sarama.ErrNoError) {
		err = response.ErrorCode
	}
	const askInstead = "ask the cluster's operator; a relay that is throttled also says so in its log"
	if hasErrorCode(err, sarama.ErrClusterAuthorizationFailed) {
		const cure = "allow this user DescribeConfigs on the cluster, or " + askInstead
		return []finding.Finding{check.Skip(cure, "this user may not see quotas")}
	} else if err != nil {
		return []finding.Finding{check.Skip(askInstead, "the cluster does not show its quotas: %v", err)}
	}
	user, userIsKnown := principal(settings)
	for _, quota := range quotaEffects {
		limit, applies := quotaInForce(response.Entries, quota.key, user, settings.ClientID)
		if !applies {
			continue
		}
		findings = append(findings, check.Warn("if a backlog grows, have the quota raised, or set compression in the URL",
			"the quota %s=%.0f applies to client id %q, and caps %s", quota.key, limit, settings.ClientID, quota.effect))
		needed := settings.Producer.MaxMessageBytes / quotaWindowSeconds
		if quota.key == consumerByteRate && limit <= float64(needed) {
			findings = append(findings, check.Warn(fmt.Sprintf("have %s raised above %d", quota.key, needed),
				"under this quota Kafka never delivers a record batch of over %.0f bytes, so a consumer can stop at one for good",
				limit*quotaWindowSeconds))
		}
	}
	if !userIsKnown && len(response.Entries) > 0 {
		findings = append(findings, check.Skip(askInstead,
			"a quota of this client's own user would not show here: only the cluster knows whom a token or a certificate names"))
	}
	return findings
}

// quotaInForce returns the value of one quota that Kafka applies to a user and client id, and whether there is any.
func quotaInForce(entries []sarama.DescribeClientQuotasEntry, key, user, clientID string) (limit float64, applies bool) {
	bestRank := 0
	for _, entry := range entries {
		value, set := entry.Values[key]
		if rank := precedence(entry.Entity, user, clientID); set && rank > bestRank {
			bestRank, limit = rank, value
		}
	}
	return limit, bestRank > 0
}

// principal returns the name of the user that Kafka takes this client for. With a token or a client certificate, only
// the cluster knows that name.
func principal(settings *sarama.Config) (user string, known bool) {
	sasl, tls := &settings.Net.SASL, settings.Net.TLS.Config
	if sasl.Enable {
		return sasl.User, sasl.User != ""
	}
	if settings.Net.TLS.Enable && tls != nil && (len(tls.Certificates) > 0 || tls.GetClientCertificate != nil) {
		return "", false
	}
	return "ANONYMOUS", true
}

// precedence ranks the entity that a quota is set for, which is a user, a client id or both. It returns 0 if the entity
// is other clients'. Of the remaining quotas Kafka applies the one with the highest rank: a user's quota comes before a
// client id's, and for each of the two a named one comes before the default.
func precedence(entity []sarama.QuotaEntityComponent, user, clientID string) (rank int) {
	for _, part := range entity {
		isDefault := part.MatchType == sarama.QuotaMatchDefault
		switch {
		case part.EntityType == sarama.QuotaEntityUser && isDefault:
			rank += 3
		case part.EntityType == sarama.QuotaEntityUser && part.Name == user:
			rank += 6
		case part.EntityType == sarama.QuotaEntityClientID && isDefault:
			rank++
		case part.EntityType == sarama.QuotaEntityClientID && part.Name == clientID:
			rank += 2
		default:
			return 0
		}
	}
	return rank
}
