package history_test

import (
	"fmt"

	"github.com/google/uuid"

	"github.com/outbox/outbox/conformance/history"
)

func ExampleCheck() {
	key, first, second := history.Key{Topic: "order", AggregateID: "42"}, uuid.New(), uuid.New()
	verdict := history.Check([]history.Record{
		{Kind: history.Enqueued, Tx: 1, ID: first, Key: key},
		{Kind: history.Enqueued, Tx: 1, ID: second, Key: key},
		{Kind: history.Committed, Tx: 1},
		{Kind: history.Delivered, ID: second, Key: key, Sequence: 2},
		{Kind: history.Delivered, ID: first, Key: key, Sequence: 1},
	}, history.Options{})
	fmt.Println("lost:", verdict.Lost, "reordered:", verdict.Reordered)
	// Output: lost: 0 reordered: 1
}
