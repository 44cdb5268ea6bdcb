package main

import "github.com/outbox/outbox"

// Order is the domain model.
type Order struct {
	outbox.Recorder
	ID       uint   `json:"id"`
	Revision int    `json:"revision"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
}

// Place returns a new order.
func Place(item string, quantity int) *Order {
	order := &Order{Revision: 1, Item: item, Quantity: quantity}
	order.Record("order", "order.placed", order)
	return order
}

// Amend changes how many are wanted.
func (o *Order) Amend(quantity int) {
	o.Revision++
	o.Quantity = quantity
	o.Record("order", "order.amended", o)
}
