package bullmq_test

import (
	"fmt"
	"os"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/outbox/outbox/transports/bullmq"
)

func Example() {
	url := strings.Replace(os.Getenv("REDIS_URL"), "redis://", "bullmq://", 1)
	// A service hands the publisher to forwarder.New instead.
	publisher, err := bullmq.Open(url + "?attempts=5&remove_on_complete=1000")
	if err != nil {
		panic(err)
	}
	defer publisher.Close()

	job := message.NewMessage(uuid.NewString(), []byte(`{"to": "ada@example.com"}`))
	job.Metadata.Set("event_type", "welcome")
	fmt.Println(publisher.Publish("mail", job))
	// Output: <nil>
}
