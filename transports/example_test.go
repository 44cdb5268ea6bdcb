package transports_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/transports"
)

// printer is a Watermill publisher that tells the forwarder whose fault a failure is.
type printer struct{}

func (printer) Close() error { return nil }

func (printer) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		if len(msg.Payload) > 8 {
			return fmt.Errorf("%w: it is too long", transports.ErrRejected)
		}
		fmt.Println(topic, string(msg.Payload))
	}
	return nil
}

func ExampleWrap() {
	outcomes := transports.Wrap(printer{}).PublishBatch(context.Background(), []transports.Message{
		{Topic: "order", Key: "41", Message: message.NewMessage("a", []byte("short"))},
		{Topic: "order", Key: "42", Message: message.NewMessage("b", []byte("far too long"))},
	})
	fmt.Println(outcomes)
	// Output:
	// order short
	// [<nil> message rejected: it is too long]
}
