package main

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/ormadapter"
)

// Order is the business row.
type Order struct {
	ID     uint   `json:"id"`
	Item   string `json:"item"`
	Cents  int    `json:"cents"`
	Status string `json:"status"`
}

var errCardDeclined = errors.New("the card was declined")

// Orders is the service. It knows nothing of brokers.
type Orders struct {
	db     *gorm.DB
	outbox *ormadapter.Outbox
}

// Create stores an order and its event, or neither.
func (o *Orders) Create(ctx context.Context, item string, cents int) (Order, error) {
	order := Order{Item: item, Cents: cents, Status: "created"}
	err := o.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&order).Error; err != nil {
			return err
		}
		return o.announce(tx, "order.created", order)
	})
	return order, err
}

// Pay marks an order paid. If the charge then fails, the event is rolled back with the row.
func (o *Orders) Pay(ctx context.Context, id uint, charge func(cents int) error) error {
	return o.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		// Writing the row first takes its lock, which puts the order's events in order.
		order := Order{ID: id}
		if err := tx.Model(&order).Clauses(clause.Returning{}).Update("status", "paid").Error; err != nil {
			return err
		}
		if err := o.announce(tx, "order.paid", order); err != nil {
			return err
		}
		return charge(order.Cents)
	})
}

func (o *Orders) announce(tx *gorm.DB, eventType string, order Order) error {
	event, err := outbox.NewEvent("order", fmt.Sprint(order.ID), eventType, order)
	if err != nil {
		return err
	}
	return o.outbox.Enqueue(tx, event)
}
