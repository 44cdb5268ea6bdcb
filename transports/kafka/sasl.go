package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

func useSASL(settings *sarama.Config, mechanism, user, password string) error {
	if user == "" || password == "" {
		return errors.New("SASL needs a user name and a password; write kafka://user:password@host")
	}
	sasl := &settings.Net.SASL
	sasl.Enable, sasl.User, sasl.Password = true, user, password
	sasl.Mechanism = sarama.SASLMechanism(strings.ToUpper(cmp.Or(mechanism, "plain")))
	switch sasl.Mechanism {
	case sarama.SASLTypePlaintext:
	case sarama.SASLTypeSCRAMSHA256:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case sarama.SASLTypeSCRAMSHA512:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	default:
		return fmt.Errorf("the SASL mechanism %q is unknown; use plain, scram-sha-256 or scram-sha-512", mechanism)
	}
	return nil
}

// scramClient fits the SCRAM library to sarama's interface.
type scramClient struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (c *scramClient) Begin(user, password, authorizationID string) error {
	// Kafka does not normalise passwords, and the library's error for one quotes it.
	client, err := c.hash.NewClientUnprepped(user, password, authorizationID)
	if err != nil {
		return err
	}
	c.ClientConversation = client.NewConversation()
	return nil
}
