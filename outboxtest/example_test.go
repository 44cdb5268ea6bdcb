package outboxtest_test

import (
	"fmt"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/outboxtest"
)

func Example() {
	t := demo.T // The test's own.
	box := outboxtest.InMemory(t)

	// The code under test takes box in the place of a *store.Store.
	demo.Check(box.Enqueue(t.Context(), nil, demo.OrderPaid()))

	event := box.RequireEnqueued(outbox.Event{Type: "order.paid", Payload: []byte(`{"cents":1999}`)})
	box.RequireNotEnqueued(outbox.Event{Type: "order.refunded"})
	fmt.Println(event.AggregateID)
	// Output: 42
}
