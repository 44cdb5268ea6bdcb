package ormadapter_test

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/demo"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
)

func Example() {
	type Booking struct {
		outbox.Recorder
		ID   uint
		Seat string
	}
	ctx := context.Background()
	db := demo.Must(gorm.Open(postgres.Open(demo.DatabaseURL())))
	box := demo.Must(ormadapter.New(db, store.Config{}))
	demo.Check(errors.Join(db.Use(box), box.Store().Migrate(ctx), db.AutoMigrate(&Booking{})))

	booking := &Booking{Seat: "12A"}
	booking.Record("booking", "booking.made", booking)
	demo.Check(db.Create(booking).Error)

	for _, event := range demo.Must(box.Store().Events(ctx, store.Query{WithPayloads: true})) {
		fmt.Println(event.AggregateID, event.Type, event.Payload)
	}
	// Output: 1 booking.made {"ID":1,"Seat":"12A"}
}
