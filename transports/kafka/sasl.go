package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

// useSASL makes the client log in with a user name and a password. An empty mechanism means PLAIN.
func useSASL(settings *sarama.Config, mechanism, user, password string) error {
	if strings.EqualFold(mechanism, sarama.SASLTypeOAuth) {
		return errors.New("OAUTHBEARER needs a source of fresh tokens, which a URL cannot hold; " +
			"leave sasl and the user out of the URL, and in Go set TokenSource on the Config from kafka.ParseURL")
	}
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

// TokenSource returns a token for SASL OAUTHBEARER, with any extensions that the service asks for.
//
// The function is called for each new connection and each renewal of a login, from several goroutines, so it should
// cache a token until the token nears its expiry. The context ends after the client's DialTimeout. An error is logged,
// and counts as an outage. The token is never logged.
type TokenSource func(ctx context.Context) (sarama.AccessToken, error)

var errTokenSource = errors.New("the token source failed")

// useTokens makes the client log in with SASL OAUTHBEARER.
func useTokens(settings *sarama.Config, source TokenSource) error {
	sasl := &settings.Net.SASL
	if sasl.User != "" {
		return errors.New("both a user and a TokenSource are set; leave the user and password out of the URL")
	}
	sasl.Enable, sasl.Mechanism = true, sarama.SASLTypeOAuth
	sasl.TokenProvider = tokenProvider{source: source, timeout: settings.Net.DialTimeout}
	return nil
}

// tokenProvider adapts a TokenSource to [sarama.AccessTokenProvider].
type tokenProvider struct {
	source  TokenSource
	timeout time.Duration
}

func (p tokenProvider) Token() (*sarama.AccessToken, error) {
	ctx, cancel := context.WithTimeout(context.Background(), p.timeout)
	defer cancel()
	token, err := p.source(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errTokenSource, err)
	}
	token.Token = strings.TrimSpace(token.Token) // A token that is read from a file usually ends in a line break.
	if token.Token == "" {
		return nil, fmt.Errorf("%w: its token is empty", errTokenSource)
	}
	return &token, nil
}

// scramClient adapts the SCRAM library to [sarama.SCRAMClient].
type scramClient struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (c *scramClient) Begin(user, password, authorizationID string) error {
	// The library's usual constructor normalises the password with SASLprep. Kafka does not, and the error for a
	// password that cannot be normalised would quote it.
	client, err := c.hash.NewClientUnprepped(user, password, authorizationID)
	if err != nil {
		return err
	}
	c.ClientConversation = client.NewConversation()
	return nil
}
