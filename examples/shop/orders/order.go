package main

import (
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/ormadapter"
)

// Order is the domain model.
type Order struct {
	outbox.Recorder
	ID       uint   `json:"id"`
	Revision int    `json:"revision"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
	// Status is "open", "paid" or "cancelled".
	Status string `json:"status"`
}

// Place returns a new order.
func Place(item string, quantity int) *Order {
	order := &Order{Revision: 1, Item: item, Quantity: quantity, Status: "open"}
	order.Record("order", "order.placed", order)
	return order
}

// SetDeadline has the order cancelled unless it is paid in time.
func (o *Order) SetDeadline(payWithin time.Duration) {
	// The function runs once the row is written, when the order has its id.
	o.RecordFunc(func() (outbox.Event, error) {
		deadline, err := outbox.NewEvent("deadline", "", "payment.overdue", map[string]uint{"order_id": o.ID})
		deadline.Schedule = outbox.Schedule{After: payWithin, Name: o.deadlineName()}
		return deadline, err
	})
}

func (o *Order) deadlineName() string { return fmt.Sprint("payment-deadline:", o.ID) }

// Amend changes how many are wanted.
func (o *Order) Amend(quantity int) {
	o.Revision++
	o.Quantity = quantity
	o.Record("order", "order.amended", o)
}

// Pay takes the deadline back, and marks the order as paid if that was in time. Otherwise it is being cancelled.
func (o *Order) Pay(db *gorm.DB, box *ormadapter.Outbox) error {
	return db.Transaction(func(tx *gorm.DB) error {
		inTime, err := box.Cancel(tx, o.deadlineName())
		if err != nil || !inTime {
			return err
		}
		return tx.Model(o).Update("status", "paid").Error
	})
}
