package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/outbox/outbox/transports"
)

const credentialsCure = "check the AWS credentials" //nolint:gosec // This is advice.

// errorCode is SQS's name for a failure. Most have two spellings, from its older and its newer protocol, so codes are
// matched by a part of their text.
type errorCode string

// codeOf returns "" for an error that is not an answer of SQS.
func codeOf(err error) errorCode {
	if answer, found := errors.AsType[smithy.APIError](err); found {
		return errorCode(answer.ErrorCode())
	}
	return ""
}

// withPlainErrors has a client's errors say only what can be relied on and logged.
func withPlainErrors(options *awssqs.Options) {
	plain := middleware.InitializeMiddlewareFunc("outbox errors", func(
		ctx context.Context, input middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		output, metadata, err := next.HandleInitialize(ctx, input)
		return output, metadata, plainError(err)
	})
	options.APIOptions = append(options.APIOptions, func(stack *middleware.Stack) error {
		return stack.Initialize.Add(plain, middleware.Before)
	})
}

func plainError(err error) error {
	answer, isAnswer := errors.AsType[smithy.APIError](err)
	// The SDK names a call's own operation only later. So one that is named by now is another service's, asked for credentials.
	_, isAboutCredentials := errors.AsType[*smithy.OperationError](err)
	switch {
	case isAboutCredentials: // The text is kept and the cause is not, whose AccessDenied would pass for SQS's.
		return errors.New(err.Error() + "; " + credentialsCure)
	case !isAnswer:
		return err
	case codeOf(answer).has("token", "signature", "unrecognizedclient"): // The message can quote a session's token.
		return &smithy.GenericAPIError{Code: answer.ErrorCode(), Message: credentialsCure}
	}
	// The SDK's wrapping has a request id, which would make each failure look like a new one.
	code := strings.TrimPrefix(answer.ErrorCode(), "com.amazonaws.sqs#")
	return &smithy.GenericAPIError{Code: code, Message: strings.TrimSuffix(answer.ErrorMessage(), ".")}
}

func (c errorCode) has(parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(strings.ToLower(string(c)), part) })
}

func (c errorCode) isMissingQueue() bool { return c.has("queuedoesnotexist", "nonexistentqueue") }

func (c errorCode) isForbidden() bool { return c.has("accessdenied") }

// sharedOutcome returns the outcome for a code that says the same of a call and of a message in it, or else nil.
func (c errorCode) sharedOutcome(cause error) error {
	switch {
	case c.has("throttl", "overlimit"):
		return fmt.Errorf("%w: %w; turn high throughput on for the queue", transports.ErrThrottled, cause)
	case c.isMissingQueue():
		return fmt.Errorf("%w: %w; create the queue, as `outbox subscribe` does, or check the region",
			transports.ErrTopicRefused, cause)
	case c.isForbidden(), c.has("kms"):
		return fmt.Errorf("%w: %w; check the policies of the role, the queue and its key", transports.ErrTopicRefused, cause)
	}
	return nil
}

// classifyCall returns the outcome of the messages in a call that has failed as a whole.
func classifyCall(err error) error {
	if errors.Is(err, transports.ErrTopicRefused) {
		return err
	}
	return cmp.Or(codeOf(err).sharedOutcome(err), unavailable(err))
}

// classifyEntry returns the outcome of a message that has failed in a call that succeeded.
func classifyEntry(failed types.BatchResultErrorEntry) error {
	code, cause := errorCode(aws.ToString(failed.Code)), entryError(failed)
	switch outcome := code.sharedOutcome(cause); {
	case outcome != nil:
		return outcome
	case !failed.SenderFault:
		return fmt.Errorf("%w: %w", transports.ErrPartitionUnavailable, cause)
	case code.has("invalidparametervalue", "invalidmessagecontents"): // As when it is over the queue's own limit on size.
		return fmt.Errorf("%w: %w", transports.ErrRejected, cause)
	}
	return cause
}

func entryError(failed types.BatchResultErrorEntry) error {
	return fmt.Errorf("%s: %s", aws.ToString(failed.Code), aws.ToString(failed.Message))
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", transports.ErrUnavailable, err) }
