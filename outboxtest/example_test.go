package outboxtest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/outboxtest"
)

func Example() {
	t := new(testing.T) // In a test, use the test's own t.
	box := outboxtest.InMemory(t)

	// The code under test takes box in the place of a *store.Store.
	paid := outbox.Event{AggregateType: "order", AggregateID: "42", Type: "order.paid", Payload: []byte(`{"cents": 1999}`)}
	if err := box.Enqueue(context.Background(), nil, paid); err != nil {
		t.Fatal(err)
	}

	event := box.RequireEnqueued(outbox.Event{Type: "order.paid", Payload: []byte(`{"cents":1999}`)})
	box.RequireNotEnqueued(outbox.Event{Type: "order.refunded"})
	fmt.Println(event.AggregateID)
	// Output: 42
}
