// Package sqstest runs ElasticMQ, an emulator of Amazon SQS, and points this process and its children at it.
package sqstest

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// The AWS SDK finds its endpoint in the environment, so a binary's tests all share one server.
var shared = testenv.Share(func(ctx context.Context, _ ...string) (*servers.ElasticMQ, error) {
	if err := testenv.RefuseIfShort(); err != nil {
		return nil, err
	}
	server, err := servers.StartElasticMQ(ctx)
	if err != nil {
		return nil, err
	}
	for name, value := range servers.AWSEnvironment(server.Endpoint()) {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return server, err
})

// Shared returns the server. Call it before opening an sqs:// URL.
func Shared(tb testing.TB) *servers.ElasticMQ {
	tb.Helper()
	return shared.For(tb)
}

// URL has [testenv.Main] set SQS_URL, for the Example function that the argument names.
func URL(example string) testenv.Variable { return testenv.BrokerURL(example, "SQS_URL", shared) }
