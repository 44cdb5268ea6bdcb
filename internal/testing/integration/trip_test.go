package integration

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/ormadapter"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
)

// subscribed is a subscriber whose subscription exists already.
type subscribed <-chan *message.Message

func (s subscribed) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	return s, nil
}
func (subscribed) Close() error { return nil }

// This is the set-up that docs/testing-your-service.md shows.
func TestTheWholeTripNeedsNoServer(t *testing.T) {
	db, _ := openGORM(t, sqlite.Open(filepath.Join(t.TempDir(), "test.db")+"?_txlock=immediate"), gorm.Config{})
	box, err := ormadapter.New(db, store.Config{})
	require.NoError(t, err)
	require.NoError(t, errors.Join(db.Use(box), box.Store().Migrate(t.Context()), db.AutoMigrate(&order{}, &member{})))

	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	relay, err := forwarder.New(box.Store(), transports.Wrap(broker), forwarder.Config{})
	require.NoError(t, err)
	in, err := box.Inbox(inbox.Config{Consumer: "test"})
	require.NoError(t, err)
	handle := func(_ context.Context, tx *gorm.DB, msg *message.Message) error {
		return tx.Create(&member{Email: string(msg.Payload)}).Error
	}
	messages, err := broker.Subscribe(t.Context(), "order")
	require.NoError(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { assert.NoError(t, relay.Run(t.Context())) })
	running.Go(func() { assert.NoError(t, in.Consume(t.Context(), subscribed(messages), "order", handle)) })

	kettle := &order{}
	kettle.Record("order", "order.placed", "ada")
	require.NoError(t, db.Create(kettle).Error)
	var effect member
	testenv.WaitFor(t, "the effect", func() bool { return db.Find(&effect).RowsAffected == 1 })
	require.Equal(t, `"ada"`, effect.Email)
}
