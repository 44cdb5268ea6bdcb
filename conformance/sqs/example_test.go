package sqs_test

import (
	"context"
	"fmt"

	"github.com/outbox/outbox/conformance/sqs"
)

// The result goes in conformance.Config.Broker.
func ExampleBroker() {
	broker, err := sqs.Broker("sqs://eu-west-1?visibility_timeout=10s")
	if err != nil {
		panic(err)
	}
	durability, err := broker.Durability(context.Background(), "order")
	if err != nil {
		panic(err)
	}
	fmt.Println(durability.Settings)
	// Output: FIFO queue, high throughput
}
