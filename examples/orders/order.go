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

// NewOrder returns an order that has yet to be stored. Its event will have the generated id.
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
