package redisstreams

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/vmihailenco/msgpack"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

// encoder builds the commands of one batch.
type encoder struct {
	config Config
	// packed holds the MessagePack metadata of all the batch's entries, so that they share a few allocations.
	packed bytes.Buffer
	packer *msgpack.Encoder
}

func newEncoder(config Config, messages int) *encoder {
	const usualMetadataBytes = 256
	e := &encoder{config: config}
	e.packed.Grow(messages * usualMetadataBytes)
	e.packer = msgpack.NewEncoder(&e.packed)
	return e
}

// xadd returns the arguments of the XADD command that stores a message. An error means that the message cannot be
// encoded.
func (e *encoder) xadd(m transports.Message) ([]any, error) {
	const usualArgs = 13 // A command in Watermill's default layout has this many arguments, without MAXLEN.
	args := append(make([]any, 0, usualArgs), "xadd", m.Topic)
	if e.config.MaxLen > 0 {
		args = append(args, "maxlen", "~", e.config.MaxLen)
	}
	args = append(args, "*")
	var custom map[string]any
	if e.config.Marshaler == nil {
		metadata, err := e.pack(m.Message.Metadata)
		if err != nil {
			return nil, err
		}
		args = append(args, redisstream.UUIDHeaderKey, &m.Message.UUID)
		args = append(args, "metadata", metadata, "payload", []byte(m.Message.Payload))
	} else {
		var err error
		if custom, err = e.config.Marshaler.Marshal(m.Topic, m.Message); err != nil {
			return nil, err
		}
		if len(custom) == 0 {
			return nil, errors.New("the marshaller returned no fields")
		}
		for name, value := range custom {
			args = append(args, name, value)
		}
	}
	// These two headers are also plain fields, for readers that do not decode MessagePack.
	if value, set := m.Message.Metadata[outbox.HeaderEventType]; set && custom[outbox.HeaderEventType] == nil {
		args = append(args, outbox.HeaderEventType, value)
	}
	if value, set := m.Message.Metadata[outbox.HeaderAggregateID]; set && custom[outbox.HeaderAggregateID] == nil {
		args = append(args, outbox.HeaderAggregateID, value)
	}
	return args, nil
}

// pack returns a message's headers in MessagePack, as Watermill's default marshaller encodes them. That marshaller is
// not called, because its map and buffer for each message would take a quarter of the relay's time.
func (e *encoder) pack(metadata message.Metadata) ([]byte, error) {
	if metadata[redisstream.UUIDHeaderKey] != "" {
		return nil, fmt.Errorf("the header %s is Watermill's own", redisstream.UUIDHeaderKey)
	}
	if len(metadata) == 0 {
		return nil, nil
	}
	start := e.packed.Len()
	err := e.packer.EncodeMapLen(len(metadata))
	for name, value := range metadata {
		err = errors.Join(err, e.packer.EncodeString(name), e.packer.EncodeString(value))
	}
	return e.packed.Bytes()[start:], err
}
