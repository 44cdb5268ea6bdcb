package kafka

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// record is a message in the form in which Kafka stores it.
type record struct {
	key, value []byte
	headers    []*sarama.RecordHeader
	// position is the message's index in the batch that PublishBatch was given.
	position int
	// size is about how many bytes the record takes in a request, before compression.
	size int
}

// encoder builds the records of one batch.
type encoder struct {
	// custom is the user's marshaler, or nil for Watermill's default layout.
	custom wmkafka.Marshaler
	// text holds the keys and headers of all the records, so that they share a few allocations.
	text []byte
}

func newEncoder(custom wmkafka.Marshaler, messages int) *encoder {
	const usualTextBytes = 320
	return &encoder{custom: custom, text: make([]byte, 0, messages*usualTextBytes)}
}

func (e *encoder) encode(m transports.Message) (*record, error) {
	value, headers, err := e.marshal(m)
	if err != nil {
		return nil, err
	}
	r := &record{value: value, headers: make([]*sarama.RecordHeader, len(headers))}
	if m.Key != "" {
		r.key = e.bytesOf(m.Key)
	}
	switch isTombstone := m.Message.Metadata[outbox.HeaderContentType] == outbox.ContentTypeTombstone; {
	case isTombstone && len(m.Message.Payload) > 0: // Only a writer of plain SQL gets this far.
		return nil, errors.New("a tombstone has no payload; empty it, or change the content type")
	case isTombstone:
		r.value = nil
	case r.value == nil:
		r.value = []byte{} // A null value would be a tombstone.
	}
	const recordOverhead, headerOverhead = 32, 8
	r.size = recordOverhead + len(r.key) + len(r.value)
	for i := range headers {
		r.headers[i] = &headers[i]
		r.size += headerOverhead + len(headers[i].Key) + len(headers[i].Value)
	}
	return r, nil
}

// marshal returns a message's value and headers. Without a custom marshaler, the result is the same as that of
// Watermill's DefaultMarshaler. That marshaler is not called, because it allocates twice for each header, which would
// take a fifth of the relay's time.
func (e *encoder) marshal(m transports.Message) (value []byte, headers []sarama.RecordHeader, err error) {
	if e.custom != nil {
		marshaled, err := e.custom.Marshal(m.Topic, m.Message)
		if err != nil {
			return nil, nil, err
		}
		if marshaled.Value != nil {
			value, err = marshaled.Value.Encode()
		}
		return value, marshaled.Headers, err
	}
	if m.Message.Metadata[wmkafka.UUIDHeaderKey] != "" {
		return nil, nil, fmt.Errorf("the header %s is Watermill's own", wmkafka.UUIDHeaderKey)
	}
	headers = make([]sarama.RecordHeader, 0, 1+len(m.Message.Metadata))
	headers = append(headers, sarama.RecordHeader{Key: e.bytesOf(wmkafka.UUIDHeaderKey), Value: e.bytesOf(m.Message.UUID)})
	for name, value := range m.Message.Metadata {
		headers = append(headers, sarama.RecordHeader{Key: e.bytesOf(name), Value: e.bytesOf(value)})
	}
	return m.Message.Payload, headers, nil
}

// bytesOf copies text into the encoder's buffer, and returns the copy.
func (e *encoder) bytesOf(text string) []byte {
	start := len(e.text)
	e.text = append(e.text, text...)
	return e.text[start:len(e.text):len(e.text)]
}
