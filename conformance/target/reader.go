package target

import (
	"context"
	"log/slog"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/broker/delivery"
)

// BullMQ and webhooks have consumers of their own, and their promise ends where a message is stored. So the suite reads
// what has been stored, in the order in which it was, and removes nothing.

// readStored returns some of a topic's messages, starting at a position from 0. It may wait for some, and may return none.
type readStored func(ctx context.Context, topic string, position int) ([]*message.Message, error)

// bookmarks remembers how far each topic has been read, from one reader to the next.
type bookmarks struct{ byTopic sync.Map }

// of returns a channel that holds the topic's position, except while a reader has taken it out.
func (b *bookmarks) of(topic string) chan int {
	start := make(chan int, 1)
	start <- 0
	bookmark, _ := b.byTopic.LoadOrStore(topic, start)
	return bookmark.(chan int)
}

// storedReader is a Watermill subscriber over a readStored.
type storedReader struct {
	read          readStored
	bookmarks     *bookmarks
	subscriptions *delivery.Subscriptions
	// release frees what read uses.
	release func() error
}

func newStoredReader(read readStored, marks *bookmarks, release func() error) *storedReader {
	return &storedReader{read: read, bookmarks: marks, subscriptions: delivery.NewSubscriptions(), release: release}
}

func (r *storedReader) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return r.subscriptions.Start(ctx, func(ctx context.Context, out chan<- *message.Message) {
		bookmark, position := r.bookmarks.of(topic), 0
		select {
		case position = <-bookmark:
			defer func() { bookmark <- position }()
		case <-ctx.Done():
			return
		}
		delivery.KeepRunning(ctx, slog.New(slog.DiscardHandler), func(func()) error {
			messages, err := r.read(ctx, topic, position)
			for i := 0; i < len(messages) && delivery.SendUntilAcked(ctx, out, messages[i]); i++ {
				position++
			}
			return err
		})
	})
}

func (r *storedReader) Close() error {
	r.subscriptions.Close()
	return r.release()
}
