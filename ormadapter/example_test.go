package ormadapter_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outbox/outbox"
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
	db, err := gorm.Open(postgres.Open(os.Getenv("DATABASE_URL")))
	if err != nil {
		panic(err)
	}
	box, err := ormadapter.New(db, store.Config{})
	if err != nil {
		panic(err)
	}
	if err := errors.Join(db.Use(box), box.Store().Migrate(ctx), db.AutoMigrate(&Booking{})); err != nil {
		panic(err)
	}

	booking := &Booking{Seat: "12A"}
	booking.Record("booking", "booking.made", booking)
	if err := db.Create(booking).Error; err != nil {
		panic(err)
	}

	stored, err := box.Store().Events(ctx, store.Query{WithPayloads: true})
	if err != nil {
		panic(err)
	}
	for _, event := range stored {
		fmt.Println(event.AggregateID, event.Type, event.Payload)
	}
	// Output: 1 booking.made {"ID":1,"Seat":"12A"}
}
