package transports_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

type publishFunc func(*message.Message) error

func (f publishFunc) Publish(_ string, messages ...*message.Message) error { return f(messages[0]) }

func (publishFunc) Close() error { return nil }

func within(limit time.Duration, transport transports.Transport, payloads ...string) []error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var messages []transports.Message
	for _, payload := range payloads {
		messages = append(messages, tt.Message("t"+strings.TrimLeft(payload, "abcd123"), payload[:1], payload))
	}
	return transport.PublishBatch(ctx, messages)
}

func TestWrapSkipsWhatFollowsAFailureOfTheSameKey(t *testing.T) {
	failure := errors.New("failed")
	var contexts []context.Context
	wrapped := transports.Wrap(publishFunc(func(msg *message.Message) error {
		contexts = append(contexts, msg.Context())
		if string(msg.Payload) == "a2" {
			return failure
		}
		return nil
	}))
	tt.RequireOutcomes(t, within(time.Minute, wrapped, "a1", "a2", "b1", "a3"), nil, failure, nil, transports.ErrNotSent)
	require.Len(t, contexts, 3)
	require.NoError(t, contexts[0].Err(), "an in-process subscriber may still be using it")
	require.ErrorIs(t, wrapped.Ping(t.Context()), errors.ErrUnsupported)
}

func TestWrapStopsASlowBatchBeforeItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wrapped := transports.Wrap(publishFunc(func(*message.Message) error {
			time.Sleep(3 * time.Second)
			return nil
		}))
		tt.RequireOutcomes(t, within(10*time.Second, wrapped, "a", "b", "c", "d"), nil, nil, transports.ErrNotSent, transports.ErrNotSent)
	})
}

func TestWrapLeavesOnlyAFewCallsHanging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hanging, release := make(chan context.Context, 100), make(chan struct{})
		wrapped := transports.Wrap(publishFunc(func(msg *message.Message) error {
			hanging <- msg.Context()
			<-release
			return nil
		}))
		tt.RequireOutcomes(t, within(time.Second, wrapped, "a", "b"), transports.ErrUnavailable, transports.ErrNotSent)
		synctest.Wait()
		tt.RequireOutcomes(t, within(time.Second, wrapped, "a"), transports.ErrTopicRefused)
		for topic := range 20 {
			tt.RequireOutcomes(t, within(time.Second, wrapped, "a-"+strconv.Itoa(topic)), transports.ErrUnavailable)
		}
		require.Len(t, hanging, 8)
		require.Error(t, (<-hanging).Err())
		close(release)
		synctest.Wait()
		tt.RequireOutcomes(t, within(time.Second, wrapped, "a"), nil)
	})
}
