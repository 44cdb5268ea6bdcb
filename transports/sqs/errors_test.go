package sqs_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
	"github.com/outbox/outbox/transports/sqs"
)

// The emulator has no permissions, quotas or retention, so these tests play the answers that AWS documents.

type answer struct {
	status int
	body   string
}

func failure(status int, code string) answer {
	return answer{status, fmt.Sprintf(`{"__type": "com.amazonaws.sqs#%s", "message": "no"}`, code)}
}

func failedEntry(code string, isSendersFault bool) answer {
	return answer{200, fmt.Sprintf(`{"Failed": [{"Id": "0", "Code": %q, "SenderFault": %t}]}`, code, isSendersFault)}
}

// scripted returns a client of a server that has an answer for each action, and by default finds every queue.
func scripted(t *testing.T, answers map[string]answer) *awssqs.Client {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given, isScripted := answers[strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")]
		if !isScripted {
			given = answer{200, `{"QueueUrl": "queue"}`}
		}
		w.Header().Set("Content-Type", "application/x-amz-json-1.0")
		w.WriteHeader(given.status)
		fmt.Fprint(w, given.body)
	}))
	t.Cleanup(server.Close)
	return awssqs.New(awssqs.Options{Region: "eu-west-1", BaseEndpoint: &server.URL, Credentials: aws.AnonymousCredentials{}})
}

func scriptedPublisher(t *testing.T, action string, given answer) *sqs.Publisher {
	t.Helper()
	publisher, err := sqs.New(scripted(t, map[string]answer{action: given}), sqs.Config{})
	require.NoError(t, err)
	return publisher
}

func TestEachAnswerHasItsOutcome(t *testing.T) {
	t.Parallel()
	for given, want := range map[answer]error{
		failure(400, "QueueDoesNotExist"):           transports.ErrTopicRefused,
		failure(403, "AccessDeniedException"):       transports.ErrTopicRefused,
		failure(400, "KmsDisabled"):                 transports.ErrTopicRefused,
		failure(400, "KmsThrottled"):                transports.ErrThrottled,
		failure(400, "RequestThrottled"):            transports.ErrThrottled,
		failure(403, "InvalidClientTokenId"):        transports.ErrUnavailable,
		failure(500, "InternalFailure"):             transports.ErrUnavailable,
		failedEntry("InvalidParameterValue", true):  transports.ErrRejected,
		failedEntry("InvalidMessageContents", true): transports.ErrRejected,
		failedEntry("ThrottlingException", true):    transports.ErrThrottled,
		failedEntry("InternalError", false):         transports.ErrPartitionUnavailable,
		{200, `{}`}:                                 transports.ErrUnavailable,
	} {
		outcome := tt.Send(t, scriptedPublisher(t, "SendMessageBatch", given), tt.Message("t", "k", "x"))[0]
		require.ErrorIs(t, outcome, want, given.body)
	}
}

func TestAPingNeedsCredentialsAndNoPermission(t *testing.T) {
	t.Parallel()
	require.NoError(t, scriptedPublisher(t, "GetQueueUrl", failure(403, "AccessDenied")).Ping(t.Context()))
	err := scriptedPublisher(t, "GetQueueUrl", failure(403, "InvalidClientTokenId")).Ping(t.Context())
	require.ErrorContains(t, err, "check the AWS credentials")

	quoting := answer{403, `{"__type": "SignatureDoesNotMatch", "message": "x-amz-security-token:` + servers.Password + `"}`}
	err = scriptedPublisher(t, "GetQueueUrl", quoting).Ping(t.Context())
	require.ErrorContains(t, err, "SignatureDoesNotMatch")
	require.NotContains(t, err.Error(), servers.Password)
}

func TestARefusedRoleIsAnOutage(t *testing.T) {
	t.Parallel()
	refusal := &smithy.OperationError{ServiceID: "STS", OperationName: "AssumeRole", Err: &smithy.GenericAPIError{Code: "AccessDenied"}}
	publisher, err := sqs.New(awssqs.New(scripted(t, nil).Options(), func(options *awssqs.Options) {
		options.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, refusal })
	}), sqs.Config{})
	require.NoError(t, err)
	for _, err := range []error{publisher.Ping(t.Context()), tt.Send(t, publisher, tt.Message("t", "k", "x"))[0]} {
		require.ErrorIs(t, err, transports.ErrUnavailable)
		require.ErrorContains(t, err, "check the AWS credentials")
	}
}

func TestTheDoctorWarnsOfQueuesThatLoseOrReorder(t *testing.T) {
	t.Parallel()
	given := answer{200, `{"Attributes": {"MessageRetentionPeriod": "345600", "RedrivePolicy": "{}"}}`}
	findings := testenv.Findings(t, scriptedPublisher(t, "GetQueueAttributes", given).Diagnose(t.Context(), []string{"t"}))
	require.Contains(t, findings, "after 96h")
	require.Contains(t, findings, "later ones then go ahead")
}

func TestARoleThatMayNotTagCanSubscribe(t *testing.T) {
	t.Parallel()
	var log testenv.Log
	client := scripted(t, map[string]answer{"TagQueue": failure(403, "AccessDenied")})
	subscriber, err := sqs.NewSubscriber(client, sqs.Config{},
		transports.SubscriberConfig{Consumer: "c", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	require.NoError(t, subscriber.SubscribeInitialize("t"))
	require.Contains(t, log.Logged(), "sqs:TagQueue")
}
