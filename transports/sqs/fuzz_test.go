package sqs

import (
	"testing"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/broker/sqsconn"
	"github.com/outbox/outbox/transports"
)

func FuzzAMessageSurvivesEncoding(f *testing.F) {
	f.Add([]byte(`{}`), "order 1", "event_type", "placed")
	f.Add([]byte{}, "주문", "headers", "\uffff\x00")
	f.Add([]byte{0xff, 0}, "", "encoding", "base64")
	f.Fuzz(func(t *testing.T, payload []byte, key, name, value string) {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			t.Skip("an event's headers are UTF-8")
		}
		sent := message.NewMessage("id", payload)
		sent.Metadata[name] = value
		entry, _, err := encode(transports.Message{Key: key, Message: sent}, false)
		if err != nil {
			require.ErrorContains(t, err, "SQS takes")
			return
		}
		require.True(t, isLegalText(*entry.MessageBody))
		require.Regexp(t, legalID, *entry.MessageGroupId)
		got := decode(types.Message{Body: entry.MessageBody, MessageAttributes: entry.MessageAttributes})
		require.Equal(t, []string{sent.UUID, string(payload)}, []string{got.UUID, string(got.Payload)})
		require.Equal(t, sent.Metadata, got.Metadata)
	})
}

func FuzzURLShowsNoLogin(f *testing.F) {
	f.Add("", "eu-west-1?queue_type=standard&visibility_timeout=1m")
	f.Add("/", "sqs.eu-west-1.amazonaws.com/1/order.fifo")
	f.Fuzz(func(t *testing.T, inSecret, rest string) {
		const secret = "k7Qz9xW"
		if parsed, err := sqsconn.ParseURL("sqs://" + rest); err == nil {
			require.Regexp(t, `^[a-z0-9-]+$`, parsed.Region, "it becomes a part of a host's name")
		}
		_, err := sqsconn.ParseURL("sqs://AKIA:" + inSecret + secret + "@" + rest)
		require.Error(t, err)
		require.NotContains(t, err.Error(), secret)
	})
}
