package main

import (
	"context"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/inbox"
)

// order is what this service needs of an order's events.
type order struct {
	ID       uint   `json:"id"`
	Revision int    `json:"revision"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
}

// Movement is a line in the stock ledger.
type Movement struct {
	outbox.Recorder
	ID       uint   `json:"-"`
	OrderID  uint   `json:"order_id" gorm:"index"`
	Revision int    `json:"revision"`
	Item     string `json:"item"`
	Change   int    `json:"change"`
}

// reserve books the difference between the quantity that an order wants and the quantity already reserved for it. It has no
// check for duplicates or stale events: the inbox, which calls it, drops duplicates and keeps each order's events in sequence.
func reserve(_ context.Context, tx *gorm.DB, event inbox.Event[order]) error {
	wanted := event.Payload
	var reserved int
	movements := tx.Model(&Movement{}).Where("order_id = ?", wanted.ID)
	if err := movements.Select("coalesce(sum(change), 0)").Scan(&reserved).Error; err != nil {
		return err
	}
	movement := &Movement{OrderID: wanted.ID, Revision: wanted.Revision, Item: wanted.Item, Change: wanted.Quantity - reserved}
	// The follow-up event commits with the movement and with the inbox's record that the incoming event was handled.
	movement.RecordFunc(func() (outbox.Event, error) {
		return outbox.NewEvent("reservation", event.AggregateID, "reservation.changed", movement)
	})
	return tx.Create(movement).Error
}
