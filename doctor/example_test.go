package doctor_test

import (
	"context"
	"fmt"

	"github.com/outbox/outbox/doctor"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/testing/demo"
)

func Example() {
	events, _ := demo.Store(demo.OrderPaid()) // No relay is running.
	for _, found := range doctor.Examine(context.Background(), events, doctor.Options{}) {
		if found.Level == finding.Problem {
			fmt.Println("a problem with", found.Check)
		}
	}
	// Output: a problem with delivery
}
