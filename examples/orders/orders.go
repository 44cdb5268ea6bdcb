package main

import (
	"context"
	"errors"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

var errCardDeclined = errors.New("the card was declined")

// Orders is the service. It is plain GORM: when an order is saved, the outbox's GORM plugin
// enqueues the events that the order has recorded, in the same transaction.
type Orders struct{ db *gorm.DB }

// Create stores an order and its event, or neither.
func (o *Orders) Create(ctx context.Context, item string, cents int) (*Order, error) {
	order := NewOrder(item, cents)
	return order, o.db.WithContext(ctx).Create(order).Error
}

// Pay marks an order paid. If the charge then fails, the event is rolled back with the row.
func (o *Orders) Pay(ctx context.Context, id uint, charge func(cents int) error) error {
	return o.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		var order Order
		if err := tx.Clauses(clause.Locking{Strength: clause.LockingStrengthUpdate}).First(&order, id).Error; err != nil {
			return err
		}
		order.Pay()
		if err := tx.Save(&order).Error; err != nil {
			return err
		}
		return charge(order.Cents)
	})
}
