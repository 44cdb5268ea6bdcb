package target_test

import (
	"context"
	"fmt"
	"os"

	"github.com/outbox/outbox/conformance/target"
)

func ExampleFromURL() {
	ctx := context.Background()
	broker, err := target.FromURL(os.Getenv("REDIS_URL")) // It suits conformance.Config.Broker.
	if err != nil {
		panic(err)
	}
	if err := broker.CreateTopic(ctx, "trial"); err != nil {
		panic(err)
	}
	durability, err := broker.Durability(ctx, "trial")
	if err != nil {
		panic(err)
	}
	fmt.Println(durability.Promise)
	if err := broker.DeleteTopic(ctx, "trial"); err != nil {
		panic(err)
	}
	// Output: synced to disk
}
