package target_test

import (
	"context"
	"fmt"

	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/testing/demo"
)

func ExampleFromURL() {
	ctx := context.Background()
	broker := demo.Must(target.FromURL(demo.RedisURL())) // It suits conformance.Config.Broker.
	demo.Check(broker.CreateTopic(ctx, "trial"))
	fmt.Println(demo.Must(broker.Durability(ctx, "trial")).Promise)
	demo.Check(broker.DeleteTopic(ctx, "trial"))
	// Output: synced to disk
}
