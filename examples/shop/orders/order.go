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

// Place returns a new order, which is cancelled unless it is paid in time.
func Place(item string, quantity int, payWithin time.Duration) *Order {
	order := &Order{Revision: 1, Item: item, Quantity: quantity, Status: "open"}
	order.Record("order", "order.placed", order)
	// The function runs once the row is written, when the order has its id.
	order.RecordFunc(func() (outbox.Event, error) {
		deadline, err := outbox.NewEvent("deadline", "", "payment.overdue", map[string]uint{"order_id": order.ID})
		deadline.Schedule = outbox.Schedule{After: payWithin, Name: order.deadlineName()}
		return deadline, err
	})
	return order
}

func (o *Order) deadlineName() string { return fmt.Sprint("payment-deadline:", o.ID) }

// Amend changes how many are wanted. It returns false if the order has been cancelled meanwhile.
func (o *Order) Amend(db *gorm.DB, quantity int) (isOpen bool, _ error) {
	o.Revision++
	o.Quantity = quantity
	o.Record("order", "order.amended", o)
	// If no row is written, no event is sent.
	result := db.Model(o).Where("status = 'open'").Updates(o)
	return result.RowsAffected > 0, result.Error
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
