package sqs

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// How an event becomes a message of SQS.
//
// SQS takes only text that XML allows, and no empty body. Any other payload is encoded, and the attribute "encoding" says
// how. It also takes only ten attributes, so all headers go as one JSON object in the attribute "headers". The id and the
// event's type are repeated as attributes of their own, for filters and for people.

const (
	headersAttribute  = "headers"
	encodingAttribute = "encoding"
	base64Encoding    = "base64"
	emptyEncoding     = "empty"
	// maxBytes is the limit on a message with its attributes, and also on all the messages of a call.
	maxBytes = 1 << 20
)

var (
	// legalID matches what SQS takes as the id of a group, or for deduplication.
	legalID = regexp.MustCompile(`^[!-~]{1,128}$`)
	// nonCharacters escapes the two characters that XML forbids and Go's JSON leaves as they are.
	nonCharacters = strings.NewReplacer("\ufffe", `\ufffe`, "\uffff", `\uffff`)
)

// encode returns the entry for a message, without its id in the call, and the bytes that count towards maxBytes.
func encode(m transports.Message, isStandard bool) (entry types.SendMessageBatchRequestEntry, size int, _ error) {
	headers, err := json.Marshal(m.Message.Metadata)
	if err != nil {
		return entry, 0, err
	}
	body, encoding := encodeBody(m.Message.Payload)
	entry.MessageBody, entry.MessageAttributes = &body, map[string]types.MessageAttributeValue{}
	size = len(body)
	for name, value := range map[string]string{
		outbox.HeaderID: m.Message.UUID, outbox.HeaderEventType: m.Message.Metadata[outbox.HeaderEventType],
		headersAttribute: nonCharacters.Replace(string(headers)), encodingAttribute: encoding,
	} {
		if isLegalText(value) {
			const dataType = "String"
			entry.MessageAttributes[name] = types.MessageAttributeValue{DataType: aws.String(dataType), StringValue: &value}
			size += len(name) + len(dataType) + len(value)
		}
	}
	switch {
	case !isLegalText(m.Message.UUID):
		return entry, 0, errors.New("it needs an id, such as a UUID")
	case size > maxBytes:
		return entry, 0, fmt.Errorf("it has %d bytes with its headers and any base64, and SQS takes %d", size, maxBytes)
	case isStandard:
		return entry, size, nil
	}
	// For five minutes, SQS acknowledges and drops a repeated id. That spares consumers a retry, but must not swallow a replay.
	deduplicationID := m.Message.UUID
	if m.ReplayID != 0 {
		deduplicationID = fmt.Sprint(deduplicationID, "-replay-", m.ReplayID)
	}
	entry.MessageGroupId, entry.MessageDeduplicationId = asLegalID(m.Key), asLegalID(deduplicationID)
	return entry, size, nil
}

func encodeBody(payload []byte) (body, encoding string) {
	switch text := string(payload); {
	case text == "":
		return "-", emptyEncoding
	case isLegalText(text):
		return text, ""
	}
	return base64.StdEncoding.EncodeToString(payload), base64Encoding
}

func isLegalText(text string) bool {
	isForbidden := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xfffe || r == 0xffff }
	return text != "" && utf8.ValidString(text) && !strings.ContainsFunc(text, isForbidden)
}

func asLegalID(text string) *string {
	if !legalID.MatchString(text) {
		text = fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	}
	return &text
}

// decode undoes encode. It never fails, since a message that cannot be delivered would stop its group for good. One from
// another sender keeps its body, and has its text attributes as headers and its group as the aggregate id.
func decode(received types.Message) *message.Message {
	attributes := message.Metadata{}
	for name, value := range received.MessageAttributes {
		if value.StringValue != nil {
			attributes[name] = *value.StringValue
		}
	}
	msg := message.NewMessage(aws.ToString(received.MessageId), []byte(aws.ToString(received.Body)))
	var headers message.Metadata
	if attributes[outbox.HeaderID] == "" || json.Unmarshal([]byte(attributes[headersAttribute]), &headers) != nil {
		msg.Metadata = attributes
		if group := received.Attributes[string(types.MessageSystemAttributeNameMessageGroupId)]; group != "" {
			msg.Metadata[outbox.HeaderAggregateID] = cmp.Or(attributes[outbox.HeaderAggregateID], group)
		}
		return msg
	}
	msg.UUID = attributes[outbox.HeaderID]
	maps.Copy(msg.Metadata, headers)
	switch attributes[encodingAttribute] {
	case emptyEncoding:
		msg.Payload = []byte{}
	case base64Encoding:
		if payload, err := base64.StdEncoding.DecodeString(string(msg.Payload)); err == nil {
			msg.Payload = payload
		}
	}
	return msg
}
