package main

import "github.com/outbox/outbox"

// Order is the domain model. It knows nothing of GORM or brokers.
type Order struct {
	outbox.Recorder
	ID     uint   `json:"id"`
	Item   string `json:"item"`
	Cents  int    `json:"cents"`
	Status string `json:"status"`
}

// NewOrder returns an order that has yet to be stored. The event that it records is built
// when the order is stored, and so has the id that the database generates.
func NewOrder(item string, cents int) *Order {
	order := &Order{Item: item, Cents: cents, Status: "created"}
	order.Record("order", "order.created", order)
	return order
}

// Pay marks the order paid.
func (o *Order) Pay() {
	o.Status = "paid"
	o.Record("order", "order.paid", o)
}
