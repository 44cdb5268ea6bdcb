package sqs

// How a subscription holds messages.
//
// SQS hides a message that it has given out until its visibility time-out ends, and meanwhile gives out no other of its
// group. That is all that keeps two processes off one key. So one goroutine receives, and another deletes what has been
// handled and extends the rest, whenever a third of their time has passed.
//
// If that fails, or a third goroutine finds that it is late, the session ends before any message can become visible. Its
// handlers' contexts end, and the next session gets the messages again.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/support/retry"
)

const (
	// pollTime is how long SQS keeps an empty poll waiting. It is short because a poll is never abandoned: SQS would
	// still hand it messages, which would then be hidden from everyone.
	pollTime = 2 * time.Second
	// pollTimeout is when a poll counts as hung.
	pollTimeout = pollTime + 10*time.Second
	// farewellTimeout is how long an ending session tries to delete what was handled, and to give the rest back.
	farewellTimeout = 3 * time.Second
)

// session reads a queue until something fails.
type session struct {
	client     *awssqs.Client
	url        string
	visibility time.Duration
	inFlight   *inFlight
}

func newSession(client *awssqs.Client, url string, visibility time.Duration, limit int) *session {
	return &session{client: client, url: url, visibility: visibility, inFlight: newInFlight(limit)}
}

func (s *session) run(ctx context.Context, dispatcher *delivery.Dispatcher, markHealthy func()) error {
	working, live := errgroup.WithContext(ctx)
	feed := dispatcher.NewFeed(live)
	working.Go(func() error { return s.keep(live) })
	working.Go(func() error { return s.watch(live) })
	working.Go(func() error { return s.receive(live, feed, markHealthy) })
	err := working.Wait()
	feed.Close()

	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	// Whatever these calls miss comes again when its time-out ends.
	_ = s.deleteHandled(farewell)
	_ = s.setVisibility(farewell, s.inFlight.unhandledExpiring(time.Now(), time.Now().Add(s.visibility)), 0)
	return err
}

// receive feeds messages to the handlers until ctx ends or a poll fails.
func (s *session) receive(ctx context.Context, feed *delivery.Feed, markHealthy func()) error {
	for s.inFlight.awaitRoom(ctx) {
		askedAt := time.Now()
		received, err := s.poll(ctx)
		if err != nil {
			return fmt.Errorf("sqs: %w", classifyCall(err))
		}
		markHealthy()
		// All are held before the first is offered, since offering can take as long as a handler does.
		receipts := s.inFlight.add(received, askedAt.Add(s.visibility))
		if s.isLate() {
			return errExpired
		}
		for i := range received {
			if !feed.Add(decode(received[i]), func() { s.inFlight.markHandled(receipts[i]) }) {
				break
			}
		}
	}
	return nil
}

var errExpired = errors.New("sqs: messages could not be kept invisible in time; if that happens often, raise visibility_timeout")

// isLate reports whether a message is in the last tenth of its time, which is kept for stopping the handlers.
func (s *session) isLate() bool {
	return s.inFlight.anyExpiresBefore(time.Now().Add(s.visibility / 10))
}

// watch returns an error once the session is late, as when a call to SQS hangs.
func (s *session) watch(ctx context.Context) error {
	for retry.Sleep(ctx, s.visibility/20) {
		if s.isLate() {
			return errExpired
		}
	}
	return nil
}

// poll outlasts ctx by as long as SQS may take to answer it.
func (s *session) poll(ctx context.Context) ([]types.Message, error) {
	polling, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(s.visibility, pollTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(pollTime+time.Second, cancel) })()
	answer, err := s.client.ReceiveMessage(polling, &awssqs.ReceiveMessageInput{
		QueueUrl: &s.url, MaxNumberOfMessages: maxEntries, WaitTimeSeconds: seconds(pollTime),
		VisibilityTimeout: seconds(s.visibility), MessageAttributeNames: []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameMessageGroupId},
	})
	if err != nil {
		return nil, err
	}
	return answer.Messages, nil
}

// keep deletes and extends messages until ctx ends or that fails.
func (s *session) keep(ctx context.Context) error {
	ticker := time.NewTicker(s.visibility / 10)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		case <-s.inFlight.hasHandled:
		}
		now := time.Now()
		due := s.inFlight.unhandledExpiring(now, now.Add(s.visibility*2/3))
		if err := s.setVisibility(ctx, due, s.visibility); err != nil {
			return fmt.Errorf("sqs: extend the visibility time-out: %w", classifyCall(err))
		}
		s.inFlight.extend(due, now.Add(s.visibility))
		if err := s.deleteHandled(ctx); err != nil {
			return fmt.Errorf("sqs: delete handled messages: %w", classifyCall(err))
		}
	}
}

// setVisibility makes messages invisible for a time from now. With zero, it gives them back.
func (s *session) setVisibility(ctx context.Context, receipts []*receipt, duration time.Duration) error {
	return inCalls(receipts, func(part []*receipt) ([]types.BatchResultErrorEntry, error) {
		input := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &s.url}
		for i, r := range part {
			input.Entries = append(input.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
				Id: aws.String(strconv.Itoa(i)), ReceiptHandle: r.token, VisibilityTimeout: seconds(duration),
			})
		}
		answer, err := s.client.ChangeMessageVisibilityBatch(ctx, input)
		if err != nil {
			return nil, err
		}
		return answer.Failed, nil
	})
}

func (s *session) deleteHandled(ctx context.Context) error {
	return inCalls(s.inFlight.handled(), func(part []*receipt) ([]types.BatchResultErrorEntry, error) {
		input := &awssqs.DeleteMessageBatchInput{QueueUrl: &s.url}
		for i, r := range part {
			entry := types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: r.token}
			input.Entries = append(input.Entries, entry)
		}
		answer, err := s.client.DeleteMessageBatch(ctx, input)
		if err != nil {
			return nil, err
		}
		s.inFlight.remove(part) // One that has failed comes again, as a duplicate.
		return answer.Failed, nil
	})
}

// inCalls divides receipts among calls, makes those at once, and returns the first failure of a call or of an entry.
func inCalls(receipts []*receipt, call func([]*receipt) ([]types.BatchResultErrorEntry, error)) error {
	var calling errgroup.Group
	calling.SetLimit(maxCalls)
	for part := range slices.Chunk(receipts, maxEntries) {
		calling.Go(func() error {
			failed, err := call(part)
			if len(failed) > 0 {
				return entryError(failed[0])
			}
			return err
		})
	}
	return calling.Wait()
}

func seconds(duration time.Duration) int32 { return int32(duration.Seconds()) }
